"""The tests that every backend must pass. The CPU is the reference."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import Tensor
from ndtensor.backend import Backend, get_backend
from ndtensor.backend._kernels import KERNELS, KernelClass, KernelSpec
from ndtensor.testing import _programs
from ndtensor.testing._close import assert_close
from ndtensor.testing._programs import Program

_LOOKUP_ERRORS = (AttributeError, ImportError, LookupError, NotImplementedError, TypeError, ValueError)


@contextlib.contextmanager
def _raises(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{what} must raise {kind.__name__}")


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _resolves(spec: KernelSpec, backend: Backend, index: int | None) -> bool:
    """Whether the backend has the kernel for some dtype. ``draw`` serves every name, so a draw has to be made."""
    if spec.kind is KernelClass.RANDOM:
        dtype, parameters = _programs.DRAWS[spec.name]
        with contextlib.suppress(*_LOOKUP_ERRORS):
            return bool(backend.to_host(spec.bind(backend, dtype, index)((0,) * 6, 2, dtype, *parameters)).size)
        return False
    for dtype in (xp.float32, xp.int64, xp.complex64):
        with contextlib.suppress(*_LOOKUP_ERRORS):
            return callable(spec.bind(backend, dtype, index))
    return False


def _with_derivatives(program: Program, x: Tensor, y: Tensor) -> dict[str, Any]:
    leaves = [x.requires_grad_(), y.requires_grad_()]
    found = program(x, y)
    values = list(found) if isinstance(found, tuple) else [found]
    loss = xp.sum(xp.abs(x * y) ** 3)
    for value in values:
        loss = loss + xp.sum(xp.sin(xp.real(value) + xp.imag(value) / 2))
    first = xp.autograd.grad(loss, leaves, create_graph=True)
    second = xp.autograd.grad(xp.sum(xp.sin(xp.real(first[0] + first[1]))), leaves)
    return {"values": values, "gradients": first, "second derivatives": second}


class BackendContract:
    """Subclass this under a name that pytest collects, and set ``device``::

        class TestMyDevice(BackendContract):
            device = "mine:1"

    Each method whose name starts with ``test_`` checks one part of the contract, and can be called directly.
    """

    device: str

    missing_kernels: Collection[str] | None = None
    """The kernels that the backend is known to lack, or ``()`` for none. Any other gap then fails a test.

    With ``None``, a gap only skips that test.
    """

    def _both(self, values: Any, dtype: Any = None) -> tuple[Tensor, Tensor]:
        there, here = (xp.asarray(values, dtype=dtype, device=each, copy=True) for each in (self.device, "cpu"))
        return there, here

    def _agree(self, name: str, actual: Any, expected: Any, tolerance: float = 0.0) -> None:
        assert_close(
            actual, expected, rtol=tolerance, atol=tolerance, check_device=False, msg=lambda text: f"{name}: {text}"
        )

    def _compare(self, programs: dict[str, Program], data: Any, dtype: Any) -> None:
        for name, program in programs.items():
            (x, x_here), (y, y_here) = (self._both(each, dtype) for each in data)
            try:
                if x.dtype.kind in "fc" and programs is not _programs.EXACT:
                    found = _with_derivatives(program, x, y), _with_derivatives(program, x_here, y_here)
                    self._agree(f"{name} of {dtype}", *found, 1e-7)
                else:
                    self._agree(f"{name} of {dtype}", program(x, y), program(x_here, y_here))
            except Exception as error:
                error.add_note(f"in the contract's program {name!r}, on {dtype}")
                raise
            self._agree(f"the operands after {name}", (x, y), (x_here, y_here))

    def test_every_kernel_resolves(self) -> None:
        """The backend has each kernel of the kernel reference that is not optional."""
        device = xp.zeros((), device=self.device).device
        backend, excused = get_backend(device.type), self.missing_kernels or ()
        wanted = [spec for name, spec in KERNELS.items() if spec.is_required and name not in excused]
        missing = [spec.name for spec in wanted if not _resolves(spec, backend, device.index)]
        problem = f"{device} lacks the kernels {missing}; define them, or list them in missing_kernels"
        if missing and self.missing_kernels is None:
            from unittest import SkipTest  # slow to import

            raise SkipTest(problem)
        _require(not missing, problem)

    def test_transfers_copy_every_dtype(self) -> None:
        """Values survive a round trip, and neither side sees later writes to the other."""
        for dtype in xp.__array_namespace_info__().dtypes().values():
            for shape in ((), (0, 2), (2, 3)):
                here = xp.ones(shape, dtype=dtype, device="cpu")
                there = here.to(self.device, copy=True)
                here.zero_()
                there.to("cpu", copy=True).zero_()
                _require(there.device == xp.zeros((), device=self.device).device, "a transfer must reach its device")
                self._agree(f"a transfer of {dtype}", there, xp.ones_like(here))

    def test_creation(self) -> None:
        """The creation functions give the CPU's values."""
        made = []
        for device in (self.device, "cpu"):
            with xp.device(device):
                filled = [xp.zeros((2, 0)), xp.ones(2, dtype=xp.bool), xp.full((), 2j), xp.eye(2, 3, k=1)]
                ranges = [xp.arange(9, 0, -2, dtype=xp.uint8), xp.arange(0.5, 2, 0.25), xp.linspace(0, 1j, 5)]
                made.append([*filled, *ranges, xp.empty((2, 3)).zero_()])
        self._agree("creation", made[0], made[1], 1e-12)

    def test_real_ops_and_their_gradients(self) -> None:
        """Values, gradients and second derivatives in float64."""
        data = np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 3))
        self._compare(_programs.COMPLEX_TOO | _programs.REAL_ONLY, data, xp.float64)

    def test_complex_ops_and_their_gradients(self) -> None:
        """Values, gradients and second derivatives in complex128."""
        real, imag = np.random.default_rng(1).uniform(0.1, 0.9, (2, 2, 3, 3))
        self._compare(_programs.COMPLEX_TOO, real + 1j * imag, xp.complex128)

    def test_exact_ops(self) -> None:
        """Comparisons, searches, sorts and integer arithmetic, with ties."""
        data = np.random.default_rng(2).integers(0, 4, (2, 3, 3))
        for dtype in (xp.bool, xp.int8, xp.uint16, xp.int64, xp.float32):
            self._compare(_programs.EXACT, data, dtype)
        for dtype in (xp.int8, xp.uint16, xp.int64):
            self._compare(_programs.INTEGER_ONLY, data, dtype)

    def test_results_have_their_own_memory(self) -> None:
        """A write to a kernel's result does not reach its operand."""
        x, before = self._both([[1, 2], [3, 4]])
        for out in (x.clone(), +x, xp.floor(x), xp.sum(x, axis=()), xp.concat([x]), xp.roll(x, 0, axis=0), x[[0, 1]]):
            out.zero_()
        self._agree("an operand after a write to the result", x, before)

    def test_views_share_their_storage(self) -> None:
        """Strides, offsets and writes through views, in another dtype too."""
        found = []
        for x in self._both(np.arange(24.0).reshape(2, 3, 4)):
            views = [x[1], x[:, ::-2, 1:3], x.permute(2, 0, 1), x.view(6, 4)[2], x.as_strided((2, 2), (5, 2), 3)]
            for step, view in enumerate(views):
                view += step + 1
            x.view(xp.int64)[0, 0] = 0
            x.view(xp.complex128).imag[1, 1] = -1.0
            found.append([x, *views, *[(view.stride(), view.storage_offset()) for view in views]])
            _require(x[1].data_ptr() - x.data_ptr() == 96, "addresses must count bytes")
        self._agree("views", found[0], found[1])

    def test_writes(self) -> None:
        """An overlapping write reads old values, the last of several values is kept, and scalars are exact."""
        found = []
        for x in self._both(np.arange(6.0)):
            x[1:] = x[:-1]
            x[:] = x[::-1]
            x[[0, 4, 0, -2]] = xp.asarray([7.0, 8.0, 9.0, 10.0], device=x.device)
            x[x < 1] = -0.0
            found.append([x, xp.signbit(x)])
        self._agree("writes", found[0], found[1])

    def test_a_bad_write_changes_nothing(self) -> None:
        """Indices out of range, shapes that do not fit and read-only views raise."""
        x, before = self._both([1, 2, 3], xp.int8)
        for key in ([0, 3], [-4], [True, False]):
            with _raises(IndexError, f"reading index {key} of 3 elements"):
                x[key].tolist()
            with _raises(IndexError, f"writing index {key} of 3 elements"):
                x[key] = 0
        with _raises(ValueError, "writing 3 elements to 2"):
            x[:2] = x
        with _raises(OverflowError, "writing 300 to int8"):
            x[...] = 300
        with _raises(ValueError, "writing through a broadcast view"):
            x.expand(2, 3)[0] = 0
        self._agree("a tensor after failed writes", x, before)

    def test_linalg_failures_raise(self) -> None:
        """A singular matrix gives ``LinAlgError``, not numbers."""
        x = xp.zeros((2, 2), device=self.device)
        for function in (xp.linalg.inv, xp.linalg.cholesky):
            with _raises(xp.linalg.LinAlgError, f"{function.__name__} of zeros"):
                function(x).tolist()

    def test_gradients_cross_transfers_and_survive_writes(self) -> None:
        """A gradient comes back to its leaf's device, from the values that were used."""
        x = xp.asarray([1.0, 2.0], device="cpu", requires_grad=True)
        there = x.to(self.device, copy=True)
        loss = xp.sum(there[[0, 0, 1]] * there[0])
        there.detach().zero_()
        loss.backward()
        assert_close(x.grad, xp.asarray([6.0, 1.0], device="cpu"))

    def test_unwrap_and_asarray_round_trip(self) -> None:
        """The library's own array comes back to the same device."""
        x, _ = self._both([1.0, 2.0])
        with xp.device("cpu"):
            assert_close(xp.asarray(x.unwrap()), x)

    def test_random_numbers(self) -> None:
        """A seed fixes the draws, and they have the right range and moments."""

        def draws(seed: int) -> list[Tensor]:
            with xp.device(self.device):
                rng = xp.random.Generator(seed)
                return [rng.random(4000), rng.normal(size=4000), rng.integers(-3, 4, 4000), rng.permutation(50)]

        uniform, normal, whole, order = first = draws(0)
        assert_close(draws(0), first, rtol=0, atol=0)
        _require(not xp.any(draws(1)[0] == uniform), "another seed must give other numbers")
        moments = [uniform.mean(), uniform.min(), uniform.max(), normal.mean(), normal.std(), whole.min(), whole.max()]
        self._agree("moments", moments, [0.5, 0, 1, 0, 1, -3, 3], 0.08)
        self._agree("a permutation", xp.sort(order), np.arange(50))
