"""Activations. With ``inplace``, the result is also stored in the input, which is returned."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from ndtensor._core import checks
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._methods.sampling import draw_uniform, source
from ndtensor._ops.creation import arange
from ndtensor._ops.elementwise import transcendental
from ndtensor._ops.elementwise.transcendental import expit
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import activations, smooth_activations
from ndtensor._ops.nn import softmax as softmax_ops
from ndtensor._ops.nn.losses import log_expit
from ndtensor._transforms.fuse import fuse
from ndtensor._transforms.layers import Layer, is_worthwhile
from ndtensor.torch._front import floating
from ndtensor.torch.nn.functional._arguments import maybe_in_place, per_channel, real, tensor, with_wide_weights

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6",
    "relu_", "rrelu", "selu", "selu_", "sigmoid", "silu", "softmax", "softmin", "softplus", "softshrink", "softsign",
    "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip


def _apply(formula: Callable[..., Tensor], x: Tensor, inplace: bool, **options: Any) -> Tensor:
    """Half types are computed in float32 and rounded once."""
    return maybe_in_place(x, cast(formula(widened(x), **options), x._kind.dtype), inplace)


_fused = fuse(_apply)


def _apply_fused(name: str, formula: Callable[..., Tensor], x: Tensor, inplace: bool = False, **options: Any) -> Tensor:
    """Run a formula as one pass."""
    x = real(name, x)
    return (_apply if type(formula) is Layer and is_worthwhile(x, x.numel()) else _fused)(
        formula, x, inplace, **options
    )


_GELUS: dict[str, Callable[[Tensor], Tensor]] = {"none": smooth_activations.gelu, "tanh": smooth_activations.tanh_gelu}


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(x, 0)``."""
    return (activations.relu_ if inplace else activations.relu)(tensor("relu", input))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Clip to a range. The slope is zero at its ends."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    number = float if tensor("hardtanh", input)._kind.floating else int
    return maybe_in_place(input, activations.hardtanh(input, low=number(min_val), high=number(max_val)), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """``min(max(x, 0), 6)``."""
    return hardtanh(input, 0.0, 6.0, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """``x`` above zero and ``negative_slope * x`` elsewhere."""
    return _apply_fused("leaky_relu", activations.leaky_relu, input, inplace, slope=float(negative_slope))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """``leaky_relu`` with a learned slope, or one for each channel."""
    dtype, (x, weight) = with_wide_weights("prelu", input, weight)
    if weight.ndim > 1 or weight.numel() not in (1, *x.shape[1:2]):
        raise ValueError(f"prelu: input of shape {x.shape} needs one slope or one for each channel, got {weight.shape}")
    return cast(activations.prelu(x, weight.reshape(()) if weight.numel() == 1 else per_channel(weight, x.ndim)), dtype)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """``leaky_relu`` with slopes drawn between two bounds in training, and their mean otherwise."""
    if lower > upper:
        raise ValueError(f"rrelu: lower {lower} cannot be greater than upper {upper}")
    if not training:
        return maybe_in_place(input, leaky_relu(input, (lower + upper) / 2).contiguous(), inplace)
    x = widened(real("rrelu", input))
    slopes = draw_uniform(None, x.shape, x.dtype, x.device) * (upper - lower) + lower
    return maybe_in_place(input, cast(activations.prelu(x, slopes), input.dtype), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``x`` above zero and ``alpha * expm1(x)`` elsewhere."""
    return _apply_fused("elu", activations.elu, input, inplace, alpha=alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``x`` above zero and ``alpha * expm1(x / alpha)`` elsewhere."""
    if alpha == 0:
        raise ValueError("celu: alpha cannot be 0")
    return _apply_fused("celu", activations.elu, input, inplace, alpha=alpha, width=alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """``elu`` with the constants that keep mean 0 and variance 1."""
    return _apply_fused("selu", activations.selu, input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """``x`` times the normal distribution function, or with ``approximate="tanh"`` its usual approximation."""
    checks.choice("gelu", "approximate", approximate, tuple(_GELUS))
    return _apply_fused("gelu", _GELUS[approximate], input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``x * sigmoid(x)``."""
    return _apply_fused("silu", smooth_activations.silu, input, inplace)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """``x * tanh(softplus(x))``."""
    return _apply_fused("mish", smooth_activations.mish, input, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """``log(sigmoid(x))``, without underflow."""
    return _apply_fused("logsigmoid", log_expit, input).contiguous()


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * x)) / beta``, and ``x`` itself where ``beta * x`` is above ``threshold``."""
    return _apply_fused("softplus", smooth_activations.softplus, input, beta=beta, threshold=threshold)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """``relu6(x + 3) / 6``."""
    return _apply_fused("hardsigmoid", lambda x: relu6(x + 3) / 6, input, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """``x * hardsigmoid(x)``."""
    return _apply_fused("hardswish", lambda x: x.clip(min=-3.0) * hardsigmoid(x), input, inplace)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero within ``lambd`` of zero, and ``x`` elsewhere."""
    return where(widened(real("hardshrink", input)).abs() <= lambd, 0.0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """``x`` moved toward zero by ``lambd``, and no further than zero."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must be at least 0, got {lambd}")
    return _apply_fused("softshrink", lambda x: where(x.abs() <= lambd, 0.0, x - x.sign() * lambd), input)


def tanhshrink(input: Tensor) -> Tensor:
    """``x - tanh(x)``."""
    return _apply_fused("tanhshrink", smooth_activations.tanhshrink, floating(input, "tanhshrink"))


def softsign(input: Tensor) -> Tensor:
    """``x / (1 + abs(x))``."""
    return _apply_fused("softsign", smooth_activations.softsign, floating(input, "softsign"))


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """``x`` above ``threshold`` and ``value`` elsewhere."""
    fill_value = float(value) if tensor("threshold", input)._kind.floating else int(value)
    return maybe_in_place(input, where(widened(input) <= threshold, fill_value, input), inplace)


def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    return expit(floating(input, "sigmoid"))


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return transcendental.tanh(floating(input, "tanh"))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along a dimension, times the sigmoid of the second."""
    axis = checks.axis_of("glu", dim, real("glu", input).ndim)
    half, odd = divmod(input.shape[axis], 2)
    if odd:
        raise ValueError(f"glu: dimension {dim} of shape {input.shape} must have an even length")
    lead = (slice(None),) * axis
    return _apply_fused("glu", lambda x: x[*lead, :half] * expit(x[*lead, half:]), input)


def _softmax_arguments(
    name: str, x: Tensor, dim: int | None, dtype: DTypeLike | None, stacklevel: int
) -> tuple[Tensor, int]:
    x = real(name, x if dtype is None else tensor(name, x).to(dtype=dtype))
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
        warnings.warn(f"{name}: no dim was given, so dim={dim} is used; pass it", stacklevel=stacklevel)
    return x, dim


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    """``exp(x)``, scaled to sum to one along a dimension."""
    return softmax_ops.softmax(*_softmax_arguments("softmax", input, dim, dtype, _stacklevel))


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    """``softmax(-x)``."""
    x, axis = _softmax_arguments("softmin", input, dim, dtype, _stacklevel)
    return softmax_ops.softmax(-x, axis)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DTypeLike | None = None) -> Tensor:
    """``log(softmax(x))``, without underflow."""
    return softmax_ops.log_softmax(*_softmax_arguments("log_softmax", input, dim, dtype, _stacklevel))


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A differentiable draw from ``softmax(logits)``. With ``hard`` it is one-hot, with the soft draw's gradient."""
    x = widened(real("gumbel_softmax", logits))
    exponentials = source(None).exponential(1.0, x.shape, dtype=x.dtype, device=x.device).clip(min=1e-30)
    soft = softmax_ops.softmax((x - exponentials.log()) / tau, dim)
    if hard:
        classes = arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
        soft = (soft - soft.detach()) + (classes == soft.argmax(dim, True))
    return cast(soft, logits.dtype)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def form(input: Tensor, *args: float, **options: float) -> Tensor:
        return function(input, *args, **options, inplace=True)

    form.__name__ = form.__qualname__ = f"{function.__name__}_"
    form.__doc__ = f"``{function.__name__}`` in place."
    return form


celu_, elu_, hardtanh_, leaky_relu_ = _in_place(celu), _in_place(elu), _in_place(hardtanh), _in_place(leaky_relu)
relu_, selu_, threshold_ = _in_place(relu), _in_place(selu), _in_place(threshold)
