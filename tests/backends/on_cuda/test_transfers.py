"""Devices, transfers, pinned memory and exchange with other libraries."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import ndtensor as xp
from ndtensor._core.operands import MixedDevicesError
from ndtensor.testing import assert_close
from tests import op_table
from tests.support import leaf


def test_the_current_device_is_per_thread(two_gpus):
    assert (xp.cuda.is_available(), xp.cuda.device_count(), xp.cuda.current_device()) == (True, 2, 0)
    assert {"cuda:0", "cuda:1"} < set(xp.__array_namespace_info__().devices())
    xp.cuda.set_device("cuda:1")
    elsewhere = []
    thread = threading.Thread(target=lambda: elsewhere.append(xp.ones(1).cuda().device))
    thread.start()
    thread.join()
    x = xp.ones(2, device="cuda:0") + 1
    assert [x.cuda().device, x.to("cuda").device, x.to(0).device, *elsewhere] == [
        "cuda:1",
        "cuda:1",
        "cuda:0",
        "cuda:0",
    ]
    assert (x.cuda(0) is x, x.is_cuda, x.is_cpu, x.cpu().is_cuda, xp.cuda.current_device()) == (
        True,
        True,
        False,
        False,
        1,
    )


@pytest.mark.parametrize(
    ("device", "error"), [("cpu", ValueError), (-1, ValueError), (True, TypeError), (0.0, TypeError), (2, RuntimeError)]
)
def test_what_is_not_a_gpu(device, error, two_gpus):
    for function in (xp.ones(1).cuda, xp.cuda.set_device, xp.cuda.synchronize, xp.cuda.memory_allocated):
        with pytest.raises(error):
            function(device)


def test_each_gpu_has_its_own_memory_and_gradients_come_back(two_gpus):
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    first = x.cuda(0)
    second = first.T[::-1].cuda(1)
    first.detach().zero_()
    xp.sum(second[0] ** 2).backward()
    assert two_gpus.downloads == [4]  # the gradient; nothing between the GPUs went through the host
    assert_close(x.grad, xp.asarray([[0.0, 4.0], [0.0, 8.0]]))


@pytest.mark.parametrize("other", ["cpu", "cuda:0", "dask"])
@pytest.mark.parametrize(
    ("op", "code"),
    [
        ("add", "a + b"),
        ("matmul", "a @ b"),
        ("concat", "xp.concat([a, b])"),
        ("setitem", "a[:] = b"),
        ("add", "a += b"),
    ],
)
def test_mixed_devices(op, code, other, two_gpus):
    scope = {"xp": xp, "a": xp.ones(2, device="cuda:1"), "b": xp.ones(2, device=other)}
    with pytest.raises(MixedDevicesError, match=rf"{op}: .* cuda:1 and on {other}.*\.to\(.*with ndtensor\.device\("):
        exec(code, scope)


def test_what_combines_with_a_gpu_tensor(gpu):
    x = xp.zeros(3, device=gpu)
    x[xp.asarray([0, 2])] = np.array([1.0, 2.0])
    assert_close(x * xp.asarray(2.0) + [0, 1, 0], xp.asarray([2.0, 1.0, 4.0], device=gpu))
    with xp.device(gpu):
        assert xp.add(x.cpu(), [0, 1, 0]).device == "cpu"
    for stray in (np.ones(3), [xp.ones(3)]):
        with pytest.raises(MixedDevicesError):
            x + stray


def test_values_reach_numpy_only_when_asked(gpu):
    x = xp.asarray([1.0, 2.0], device=gpu)
    for export in (x.numpy, lambda: np.asarray(x), lambda: np.array(x), lambda: np.asarray(x, np.float32)):
        with pytest.raises(TypeError, match=r"cpu\(\)"):
            export()
    assert x.requires_grad_().numpy(force=True).tolist() == [1.0, 2.0]


def test_training_makes_no_trip_through_the_host(two_gpus):
    from ndtensor._ops.nn.convolution import convolution
    from ndtensor._ops.nn.pooling import max_pool

    with xp.device("cuda:1"):
        rng = xp.random.Generator(0)
        x, w = rng.normal(size=(8, 2, 6, 6)), rng.normal(size=(4, 2, 3, 3)).requires_grad_()
        y = max_pool(
            convolution(x, w, None, (1, 1), ((1, 1), (1, 1)), (1, 1), 1), (2, 2), (2, 2), ((0, 0),) * 2, (1, 1)
        )
        y = xp.sort(xp.fft.irfft(xp.fft.rfft(y.flatten(1))))[rng.permutation(8)]
        y[y < 0] = 0.0
        xp.linalg.slogdet(y @ y.T + xp.eye(8)).logabsdet.backward()
        with xp.no_grad():
            w -= 0.1 * w.grad
    assert not two_gpus.downloads
    assert max(two_gpus.uploads, default=0) <= 36  # only positions, such as those of one image's pixels


def test_only_the_documented_ops_go_through_the_host(two_gpus, monkeypatch):
    from tests.cupy_stand_in.arrays import ndarray

    def get(x, plain=ndarray.get):
        if x.size > (1 if x.dtype.kind in "fc" else 2):  # it is no verdict, and not the bounds of an index
            found.add(case.op.removeprefix("special.") + "(complex)" * is_complex)
        return plain(x)

    found = set()
    monkeypatch.setattr(ndarray, "get", get)
    for case in op_table.CASES:
        for is_complex in (False, True)[: 1 + case.complex]:
            arrays = case.inputs(2, is_complex, np.random.default_rng(0))
            leaves = [xp.asarray(array, device="cuda:1", requires_grad=True) for array in arrays]
            xp.autograd.grad(sum(xp.sum(xp.abs(y)) for y in case.results(xp, leaves)), leaves)
    partly = ["erf", "erfc", "erfcx", "exp1", "expi", "log_ndtr", "ndtr", "spence"]
    hosted = ["dawsn", "fresnel", "hyp2f1", "owens_t", "sici", "sph_harm_y", "wofz"]
    assert found == {"hyp1f1", "iv", "jv", "kv", "spence", "yv", *hosted, *(f"{name}(complex)" for name in partly)}


def test_pinning_copies_once_and_keeps_the_graph(gpu):
    x = leaf([1.0, 2.0, 3.0])
    pinned = x[::-1].pin_memory()
    assert (x.is_pinned(), pinned.is_pinned(), pinned[1:].is_pinned()) == (False, True, True)
    assert (pinned.pin_memory() is pinned, pinned.clone().is_pinned(), pinned.to(gpu).is_pinned()) == (
        True,
        False,
        False,
    )
    assert xp.zeros((0, 2)).pin_memory().is_pinned()
    pinned.to(gpu, non_blocking=True)[0].backward()
    assert x.grad.tolist() == [0.0, 0.0, 1.0]
    with pytest.raises(RuntimeError, match=r"cpu\(\)"):
        x.to(gpu).pin_memory()


@pytest.mark.parametrize("write", ["x.zero_()", "x[1:] *= 0", "x.numpy()[...] = 0", "x.storage().fill_(0)"])
def test_a_write_waits_for_the_copy_that_reads_its_memory(write, two_gpus):
    x = xp.ones(3).pin_memory()
    there = x.to("cuda:1", non_blocking=True)
    assert two_gpus.pending
    exec(write, {"x": x})
    assert there.tolist() == [1.0, 1.0, 1.0]


@pytest.mark.parametrize("non_blocking", [False, True])
def test_memory_that_numpy_knows_is_copied_at_once(non_blocking, gpu):
    x = xp.ones(3).pin_memory()
    alias = x.numpy()
    there = x.to(gpu, non_blocking=non_blocking)
    alias[...] = 0
    assert there.tolist() == [1.0, 1.0, 1.0]


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize(("size", "step"), [(2, 1), (1 << 19, 1), (1 << 19, -2)])
def test_pageable_memory_may_be_reused_at_once(size, step, non_blocking, gpu):
    x = xp.ones(size)[::step]
    there = x.to(gpu, non_blocking=non_blocking)
    x.zero_()
    assert there.min().item() == 1
    assert xp.signbit(xp.asarray(-0.0, device=gpu))


def test_synchronize_waits(two_gpus):
    xp.ones(3).pin_memory().cuda(non_blocking=True)
    assert two_gpus.pending
    xp.cuda.synchronize()
    assert not two_gpus.pending


def test_memory_is_counted_and_freed_without_the_collector(gpu):
    before = xp.cuda.memory_allocated(gpu)
    view = xp.ones(1024, device=gpu)[::2]
    assert xp.cuda.memory_allocated(gpu) - before == 8192
    del view
    assert xp.cuda.memory_allocated(gpu) == before


def test_empty_cache_leaves_unused_gpus_alone(two_gpus):
    xp.ones(1, device="cuda:1")
    xp.cuda.empty_cache()
    assert two_gpus.emptied == [1, "pinned"]


def foreign(x, read_only=False):
    """Another library's array, which has nothing but the interface."""
    interface = x.__cuda_array_interface__
    return SimpleNamespace(owner=x, __cuda_array_interface__=interface | {"data": (interface["data"][0], read_only)})


@pytest.mark.parametrize(
    "share", [lambda x: xp.asarray(x.unwrap()), lambda x: xp.asarray(foreign(x)), lambda x: xp.from_dlpack(x.unwrap())]
)
def test_shared_memory_and_saved_values(share, gpu):
    x, w = xp.asarray([1.0, 2.0], device=gpu), xp.ones(2, device=gpu, requires_grad=True)
    other = share(x)
    loss = xp.sum(w * x)
    other[0] = 9
    loss.backward()
    assert (other.device, x.tolist(), w.grad.tolist()) == (gpu, [9.0, 2.0], [1.0, 2.0])


def test_a_wrapped_array_may_run_backwards(gpu):
    x = xp.asarray(xp.arange(6, device=gpu).unwrap()[::-2])
    assert (x.stride(), x.storage_offset(), x[1:].tolist(), x.storage().tolist()) == ((-2,), 4, [3, 1], [1, 2, 3, 4, 5])


def test_exports(gpu):
    x = xp.ones((2, 3), device=gpu)
    interface = x[:, 1:].__cuda_array_interface__
    assert (interface["shape"], interface["strides"], interface["data"]) == ((2, 2), (24, 8), (x.data_ptr() + 8, False))
    assert x.expand(2, 2, 3).__cuda_array_interface__["data"][1]
    assert x.__dlpack_device__() == (2, x.device.index)
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    with pytest.raises(ValueError, match="read-only"):
        xp.asarray(foreign(x, read_only=True)).zero_()
    for export in (lambda x: x.__cuda_array_interface__, xp.Tensor.__dlpack__, xp.Tensor.unwrap):
        with pytest.raises(RuntimeError, match="detach"):
            export(x.clone().requires_grad_())


def test_dlpack_copies_where_cupy_would_refuse(gpu):
    def through(x, copy):
        def export(**options):
            return x.__dlpack__(**options | {"copy": copy})

        return xp.from_dlpack(SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__))

    x = xp.ones(2, device=gpu)
    through(x, True).zero_()
    through(x.expand(2, 2), None).zero_()
    assert np.from_dlpack(x, device="cpu").tolist() == [1.0, 1.0]
    assert through(x, False).data_ptr() == x.data_ptr()
    assert xp.from_dlpack(np.ones(2), device=gpu).device == gpu
    with pytest.raises(BufferError, match="read-only"):
        through(x.expand(2, 2), False)


def producer(x, flags=0):
    """Another library's array, which has nothing but DLPack and sets these flags."""
    content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)

    def export(**options):
        capsule = x.__dlpack__(**options)
        start = content(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(start + 24).value = flags
        return capsule

    return SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_memory_that_dlpack_marks_read_only_stays_so(dtype, gpu):
    x = xp.ones(2, dtype=dtype, device=gpu)
    shared = xp.from_dlpack(producer(x, flags=1))
    assert (shared.data_ptr(), shared.dtype) == (x.data_ptr(), x.dtype)
    for target in (shared, shared[1:]):
        with pytest.raises(ValueError, match="read-only"):
            target.zero_()
    xp.from_dlpack(producer(shared)).zero_()
    xp.from_dlpack(producer(x, flags=1), copy=True).zero_()
    assert x.tolist() == [1.0, 1.0]
    xp.from_dlpack(producer(x, flags=2)).zero_()  # this flag says only that it is a copy
    assert shared.tolist() == [0.0, 0.0]


def test_bfloat16_passes_through_dlpack_on_the_gpu_alone(gpu):
    x = xp.asarray([1.5, 2.0, 3.0], dtype=xp.bfloat16, device=gpu)
    assert_close(xp.from_dlpack(producer(x[::-2])), x[::-2])
    with pytest.raises(BufferError, match="bfloat16"):
        x.__dlpack__(dl_device=(1, 0))
