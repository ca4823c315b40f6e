"""``from_dlpack`` of memory on a device that no backend knows."""

import numpy as np
import pytest

import ndtensor as xp


class Accelerated:
    """Gives host memory only when it is asked for that, and may copy."""

    def __init__(self, kind):
        self.kind, self.values = kind, np.arange(3.0)

    def __dlpack_device__(self):
        return self.kind, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device != (1, 0) or copy is False:
            raise BufferError("the data is on the accelerator")
        return self.values.__dlpack__(max_version=max_version, copy=True)


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("kind", [2, 8, 14], ids=["CUDA", "Metal", "oneAPI"])
def test_the_producer_is_asked_for_host_memory(kind, copy, device):
    got = xp.from_dlpack(producer := Accelerated(kind), device=device, copy=copy)
    got[0] = 5
    assert (got.device, got.tolist(), producer.values[0]) == (device, [5, 1, 2], 0)


@pytest.mark.parametrize("options", [{}, {"device": "cpu", "copy": False}])
def test_a_refusal_is_passed_on(options):
    with pytest.raises(BufferError, match="on the accelerator"):
        xp.from_dlpack(Accelerated(8), **options)
