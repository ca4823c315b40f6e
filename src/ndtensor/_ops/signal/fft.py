"""Discrete Fourier transforms. Each calls one of four N-dimensional kernels."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_operand, as_tensor, from_host
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.regions import write
from ndtensor._core.operands import COPY, FLOATING, REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import create_on
from ndtensor._ops.shape.manipulation import roll

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_ADJOINT_NORM: dict[Any, Any] = {"backward": "forward", "ortho": "ortho", "forward": "backward", None: "forward"}
_NORMS = tuple(_ADJOINT_NORM)
_Ints: TypeAlias = tuple[int, ...]


def _crop(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x[tuple(map(slice, shape))] if any(map(operator.gt, x.shape, shape)) else x


def _irfftn_vjp(g: Tensor, x_shape: _Ints, s: _Ints, axes: _Ints, norm: Norm) -> Tensor:
    spectrum = _crop(_OPS["rfftn"](g, s=s, axes=axes, norm=_ADJOINT_NORM[norm]), x_shape)
    weights = np.ones((spectrum.shape[axes[-1]], *[1] * (g.ndim - 1 - axes[-1])), spectrum.dtype)
    weights[1 : (s[-1] + 1) // 2] = 2  # each of these bins stands for a conjugate pair
    return spectrum * from_host(weights, spectrum._kind.place)


def _vjp_by_adjoint(adjoint: str) -> RuleFunction:
    return lambda g, x_shape, s, axes, norm: _crop(_OPS[adjoint](g, s=s, axes=axes, norm=_ADJOINT_NORM[norm]), x_shape)


def _transform_op(name: str, vjp: RuleFunction) -> Op:
    return Op(
        name,
        Rule(vjp, reach=lambda mask, axes: mask.any(axis=axes, keepdims=True)),
        kernel=f"fft.{name}",
        is_linear=True,
    )


_OPS = {
    "fftn": _transform_op("fftn", _vjp_by_adjoint("ifftn")),
    "ifftn": _transform_op("ifftn", _vjp_by_adjoint("fftn")),
    "rfftn": _transform_op("rfftn", _vjp_by_adjoint("ifftn")),
    "irfftn": _transform_op("irfftn", _irfftn_vjp),
}


def _transform(name: str, kernel: str, x: Tensor, s: Any, axes: Any, norm: Any, flip_norm: bool = False) -> Tensor:
    x = as_tensor(x, name, REAL_FLOATING if kernel == "rfftn" else FLOATING)
    checks.choice(name, "norm", norm, _NORMS)
    shape = x.shape
    given = None if s is None else checks.integers(name, "the lengths", s)
    chosen = checks.axes_of(name, range(-len(given), 0) if axes is None and given is not None else axes, len(shape))
    if given is not None and len(given) != len(chosen):
        raise ValueError(f"{name}: the lengths {given} and the axes {chosen} differ in number")
    if not chosen:
        if "r" in kernel:
            raise ValueError(f"{name}: needs at least one axis, got shape {x.shape} and axes {axes}")
        return COPY(cast(x, dtypes.complex_of(x.dtype)))
    lengths = [shape[axis] for axis in chosen]
    if given is not None:
        lengths = [have if want == -1 and name.endswith("n") else want for have, want in zip(lengths, given)]
    elif kernel == "irfftn":
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths) < 1:
        raise ValueError(f"{name}: each length must be at least 1, got {tuple(lengths)} for shape {x.shape}")
    if given is not None:
        used = dict(zip(chosen, lengths))
        if kernel == "irfftn":
            used[chosen[-1]] = lengths[-1] // 2 + 1
        x = _crop(x, [used.get(axis, length) for axis, length in enumerate(shape)])
    if kernel != "rfftn" and not x._kind.is_complex:
        x = cast(x, dtypes.complex_of(x.dtype))
    norm = _ADJOINT_NORM[norm] if flip_norm else norm or "backward"
    return _OPS[kernel].run((x,), {"s": tuple(lengths), "axes": chosen, "norm": norm})


def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along an axis, cropped or padded to length ``n`` first.

    ``norm`` says which direction is divided by the length: the inverse for ``"backward"``, this one for ``"forward"``,
    and for ``"ortho"`` both, by its square root. It means the same in the other transforms.
    """
    return _transform("fft", "fftn", x, n, (axis,), norm)


def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``fft``."""
    return _transform("ifft", "ifftn", x, n, (axis,), norm)


def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The ``n // 2 + 1`` non-negative frequencies of real input."""
    return _transform("rfft", "rfftn", x, n, (axis,), norm)


def irfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``rfft``, with ``n`` real values: by default ``2 * (m - 1)`` for ``m`` frequencies."""
    return _transform("irfft", "irfftn", x, n, (axis,), norm)


def fftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = "backward",
) -> Tensor:
    """The transform along several axes, or all, cropped or padded to the lengths ``s`` first."""
    return _transform("fftn", "fftn", x, s, axes, norm)


def ifftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = "backward",
) -> Tensor:
    """The inverse of ``fftn``."""
    return _transform("ifftn", "ifftn", x, s, axes, norm)


def rfftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = "backward",
) -> Tensor:
    """``fftn`` of real input, with only the non-negative frequencies of the last axis."""
    return _transform("rfftn", "rfftn", x, s, axes, norm)


def irfftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: Norm = "backward",
) -> Tensor:
    """The inverse of ``rfftn``. ``s`` has the lengths of the result, the last of which defaults as in ``irfft``."""
    return _transform("irfftn", "irfftn", x, s, axes, norm)


def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, given its first half. ``n`` is as in ``irfft``."""
    return _transform("hfft", "irfftn", as_tensor(x, "hfft").conj(), n, (axis,), norm, flip_norm=True)


def ihfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``hfft``."""
    return _transform("ihfft", "rfftn", x, n, (axis,), norm, flip_norm=True).conj()


def _frequencies(name: str, bins: Tensor, n: int, d: Any, dtype: DTypeLike | None) -> Tensor:
    wanted = dtypes.get_default_dtype() if dtype is None else dtypes.as_dtype(dtype, name)
    if dtypes.category(wanted) != dtypes.REAL:
        raise TypeError(f"{name}: needs a real floating-point dtype, got {wanted}")
    return cast(bins / (n * as_operand(d, name)), wanted)


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """The frequency of each result of ``fft``, for ``n`` samples that are ``d`` apart."""
    n = checks.count("fftfreq", "n", n, 1)
    bins = create_on("arange", devices.place(device), dtypes.float64, n)
    write(bins, (slice((n + 1) // 2, None), ...), False, float(-n), accumulate=True)
    return _frequencies("fftfreq", bins, n, d, dtype)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """The frequency of each result of ``rfft``, for ``n`` samples that are ``d`` apart."""
    n = checks.count("rfftfreq", "n", n, 1)
    return _frequencies("rfftfreq", create_on("arange", devices.place(device), dtypes.float64, n // 2 + 1), n, d, dtype)


def _shift(name: str, x: Tensor, axes: Axes | None, direction: int) -> Tensor:
    x = as_tensor(x, name)
    chosen = checks.axes_of(name, axes, x.ndim)
    return roll(x, tuple([direction * (x.shape[axis] // 2) for axis in chosen]), axis=chosen)


def fftshift(x: Tensor, /, *, axes: Axes | None = None) -> Tensor:
    """Move the zero frequency to the middle of the given axes, or of all."""
    return _shift("fftshift", x, axes, 1)


def ifftshift(x: Tensor, /, *, axes: Axes | None = None) -> Tensor:
    """The inverse of ``fftshift``."""
    return _shift("ifftshift", x, axes, -1)
