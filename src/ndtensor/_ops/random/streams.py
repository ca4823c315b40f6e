"""The parts of a random generator: parameter constraints and checked calls of the kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.checks import Shape
from ndtensor._core.convert import as_operand
from ndtensor._core.devices import DeviceLike, Place
from ndtensor._core.dispatch.apply import KERNEL_ERRORS, apply
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.streams import Stream
from ndtensor._core.dtypes import DType, DTypeLike
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import cast, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.views import broadcast_to, reshape

_FLOAT32_SAFE_SCALES = 1e-36, 1e36
"""Outside these, a scale or its product with a draw may overflow or underflow float32, although the result fits."""


class Constraint(NamedTuple):
    """The values that a parameter may have."""

    description: str
    holds: Callable[[Any], Any]


ANY_NUMBER = Constraint("a number", lambda x: True)
FINITE = Constraint("finite", lambda x: abs(x) < math.inf)
POSITIVE = Constraint("positive", lambda x: x > 0)
NOT_NEGATIVE = Constraint("at least 0", lambda x: x >= 0)
COUNT = Constraint("a whole number that is not negative", lambda x: (x >= 0) & (x % 1 == 0))
PROBABILITY = Constraint("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
POSITIVE_PROBABILITY = Constraint("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))


def require(name: str, condition: Any, problem: str) -> None:
    if anywhere(condition.logical_not()) if isinstance(condition, Tensor) else not condition:
        raise ValueError(f"{name}: {problem}")


def scale_and_shift(values: Tensor, scale: Any, loc: Any) -> Tensor:
    """``loc + scale * values``."""
    if isinstance(scale, Tensor):
        values = values * scale
    elif scale != 1:
        if not _FLOAT32_SAFE_SCALES[0] < scale < _FLOAT32_SAFE_SCALES[1] and scale:
            values = cast(values, dtypes.complex128 if values._kind.is_complex else dtypes.float64)
        values = values * scale
    return values + loc if isinstance(loc, Tensor) or loc != 0 else values


class Sampler:
    """One call of a distribution, with checked arguments. ``parameters`` maps a name to a value and its constraint."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        size: Shape | None,
        dtype: DTypeLike | None,
        device: DeviceLike | None,
        discrete: bool = False,
        /,
        **parameters: tuple[Any, Constraint],
    ) -> None:
        self.name, self.stream = name, stream
        values = [as_operand(value, name) for value, _ in parameters.values()]
        for (what, (_, constraint)), x in zip(parameters.items(), values):
            if isinstance(x, complex) or (isinstance(x, Tensor) and x._kind.is_complex):
                raise TypeError(f"{name}: {what} must be real")
            got = "" if isinstance(x, Tensor) else f", got {x}"
            require(name, constraint.holds(x), f"{what} must be {constraint.description}{got}")
        tensors = [x for x in values if isinstance(x, Tensor)]
        self.place: Place = common_place(name, tensors) if tensors and device is None else devices.place(device)
        self.values = [transfer(x, self.place) if isinstance(x, Tensor) else x for x in values]
        self.shape = (
            checks.broadcast(name, *(x.shape for x in tensors)) if size is None else checks.shape_of(name, size)
        )
        for x in tensors:
            checks.fits(name, x.shape, self.shape)
        floats = [x.dtype for x in tensors if x._kind.floating]
        inferred = max(floats, key=lambda each: each.itemsize, default=dtypes.get_default_dtype())
        self.dtype = dtypes.as_dtype(dtype, name) if dtype is not None else dtypes.int64 if discrete else inferred
        if dtypes.category(self.dtype) == dtypes.COMPLEX or not (
            discrete or dtypes.category(self.dtype) == dtypes.REAL
        ):
            raise TypeError(f"{name}: needs a real{'' if discrete else ' floating-point'} dtype, got {self.dtype}")
        self.working = dtypes.float64 if self.dtype == dtypes.float64 else dtypes.float32
        if not discrete:  # arithmetic on narrow parameters would overflow, or wrap round
            self.values = [self._widened(x) for x in self.values]

    def _widened(self, x: Any) -> Any:
        if not isinstance(x, Tensor) or x.dtype == dtypes.float64:
            return x
        return cast(x, self.working if x._kind.floating else dtypes.float64)

    def draw(self, kernel: str, *parameters: Any, dtype: DType | None = None) -> Tensor:
        """Draws of the requested shape, by default in a floating-point dtype of at least 32 bits."""
        dtype = dtype or self.working
        operands: list[Any] = []
        for x in parameters:
            if isinstance(x, Tensor) and is_recorded(x) and dtypes.category(dtype) == dtypes.REAL:
                raise NotImplementedError(f"{self.name}: has no derivative in its shape parameters; detach() them")
            if isinstance(x, Tensor):
                x = cast(x.detach(), dtypes.float64) if x._kind.floating else x
                x = reshape(broadcast_to(x, self.shape), -1 if math.prod(self.shape) else 0)
            operands.append(x)
        operands[:0] = self.stream.key_for_kernel(), math.prod(self.shape), dtype
        try:
            return reshape(apply(f"random.{kernel}", self.place.of(dtype), operands), self.shape)
        except KERNEL_ERRORS as error:
            raise type(error)(f"{self.name}: {error}") from None

    def finish(self, values: Tensor, scale: Any = 1.0, loc: Any = 0.0) -> Tensor:
        """``loc + scale * values`` in the requested dtype. It is differentiable in ``loc`` and ``scale``."""
        return cast(scale_and_shift(values, scale, loc), self.dtype)

    def draw_discrete(self, kernel: str, *parameters: Any) -> Tensor:
        """Draws of a discrete distribution, which must fit the requested dtype."""
        return self.checked_cast(self.draw(kernel, *parameters, dtype=dtypes.int64))

    def checked_cast(self, draws: Tensor) -> Tensor:
        out = cast(draws, self.dtype)
        if out is not draws and not out._kind.floating:
            require(
                self.name, cast(out, dtypes.int64) == draws, f"a draw does not fit in {self.dtype}; use a wider dtype"
            )
        return out
