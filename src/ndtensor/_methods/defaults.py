"""PyTorch's default dtype and memory formats, which ``ndtensor.torch`` and the methods share."""

from __future__ import annotations

import enum

from ndtensor._core import dtypes
from ndtensor._core.dtypes import DType, DTypeLike


def get_default_dtype() -> DType:
    """The dtype that Python floats and creation functions get in ``ndtensor.torch``."""
    return dtypes.torch_default_float


def set_default_dtype(d: DTypeLike, /) -> None:
    """Set the default floating-point dtype of ``ndtensor.torch``. That of ``ndtensor`` stays as it is."""
    chosen = dtypes.as_dtype(d, "set_default_dtype")
    if dtypes.category(chosen) != dtypes.REAL:
        raise TypeError(f"set_default_dtype: needs a real floating-point dtype, got {chosen}")
    dtypes.torch_default_float = chosen
    dtypes.defaults_version += 1


def default_for(category: int) -> DType:
    """The default dtype of a category."""
    real = get_default_dtype()
    return (dtypes.bool_, dtypes.int64, real, dtypes.complex_of(real))[category]


class memory_format(enum.Enum):
    """The order of a tensor's elements in memory."""

    contiguous_format = "contiguous_format"
    preserve_format = "preserve_format"
    channels_last = "channels_last"
    channels_last_3d = "channels_last_3d"

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


memory_format.__module__ = "ndtensor.torch"  # pickles name the public path


CHANNEL_DIMS = {memory_format.channels_last: 4, memory_format.channels_last_3d: 5}


def axis_order(name: str, wanted: memory_format, ndim: int) -> tuple[int, ...]:
    """The axes of a memory format, from the largest stride to the smallest."""
    if not isinstance(wanted, memory_format):
        raise TypeError(f"{name}: memory_format must be one such as torch.contiguous_format, got {wanted!r}")
    needs = CHANNEL_DIMS.get(wanted)
    if needs is None:
        return tuple(range(ndim))
    if ndim != needs:
        raise ValueError(f"{name}: {wanted} needs {needs} dimensions, got {ndim}")
    return (0, *range(2, ndim), 1)
