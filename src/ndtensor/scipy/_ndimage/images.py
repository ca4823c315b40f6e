"""What the filters and the geometric transforms share: their arguments, and the image beyond its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor._core import checks, dtypes
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.nn.convolution import convolution
from ndtensor.scipy._namesakes import ArrayLike, constant, place_of, refuse

_PADDINGS = {
    "constant": "constant", "grid-constant": "constant", "nearest": "edge", "mirror": "reflect",
    "reflect": "symmetric", "grid-mirror": "symmetric", "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip


class Image:
    """The input of a call, and where its result goes. ``others`` are the arguments that may be tensors too."""

    def __init__(self, name: str, input: ArrayLike, output: Any, *others: Any) -> None:
        x = xp.asarray(input, device=place_of(name, input, others).device)
        self.name, self._output = name, output
        if isinstance(output, np.ndarray):
            refuse(name, "a NumPy array as the output", "give a tensor or a dtype")
        self._dtype = x.dtype if output is None else output.dtype if isinstance(output, Tensor) else np.dtype(output)
        if dtypes.category(self._dtype) < dtypes.REAL:
            refuse(name, f"a result of {self._dtype}", "cast the input, or give output=np.float64")
        self.values = widened(x.to(dtypes.promote(x.dtype, self._dtype, name)))

    def tensor(self, x: ArrayLike) -> Tensor:
        """Another argument, on the image's device and in its precision."""
        found = xp.asarray(x, device=self.values.device)
        return found.to((dtypes.complex_of if found.is_complex() else dtypes.real_of)(self.values.dtype))

    def result(self, out: Tensor) -> Tensor:
        if isinstance(self._output, Tensor):
            if self._output.shape != out.shape:
                raise ValueError(f"{self.name}: the output has shape {self._output.shape}, but needs {out.shape}")
            return self._output.copy_(out)
        dtype = dtypes.complex_of(self._dtype) if out.is_complex() else self._dtype
        return out.to(dtype, copy=out is self.values).contiguous()


def per_axis(name: str, what: str, value: Any, count: int) -> list[Any]:
    """One value for all the axes, or one for each."""
    if isinstance(value, str) or not (isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name}: {what} must be one value or {count}, one for each axis; got {len(value)}")
    return list(value)


def extended(name: str, x: Tensor, widths: dict[int, tuple[int, int]], mode: str, cval: Any = 0.0) -> Tensor:
    checks.choice(name, "mode", mode, tuple(_PADDINGS))
    if not x.size or not any(map(any, widths.values())):
        return xp.pad(x, widths) if not x.size else x
    return xp.pad(x, widths, _PADDINGS[mode], constant_values=cval if _PADDINGS[mode] == "constant" else None)


def correlated(x: Tensor, weights: Tensor) -> Tensor:
    """The sum of the products at each shift that keeps ``weights``, which has as many axes, within ``x``."""
    ones = (1,) * x.ndim
    if not x.size:
        return x.new_zeros([max(n - k + 1, 0) for n, k in zip(x.shape, weights.shape)])
    return convolution(x[None, None], weights[None, None], None, ones, ((0, 0),) * x.ndim, ones, 1)[0, 0]


def along(weights: ArrayLike, x: Tensor, axis: int) -> Tensor:
    """A vector, shaped to lie along one axis of ``x``."""
    vector = weights if isinstance(weights, Tensor) else constant(np.asarray(weights, float), x)
    return vector.reshape([-1 if at == axis else 1 for at in range(x.ndim)])
