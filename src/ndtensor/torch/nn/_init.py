"""Fill a tensor with starting values, in place and outside the graph. Each function returns the tensor."""

from __future__ import annotations

import math

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.tensor import Tensor
from ndtensor._methods import sampling
from ndtensor._methods.sampling import Generator, draw_normal, draw_uniform
from ndtensor._ops.creation import eye
from ndtensor._ops.data_types import finfo
from ndtensor._ops.random.intervals import rounded_within
from ndtensor._ops.sorting.sort import argsort
from ndtensor.linalg import qr

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_GAINS = {
    **{f"{kind}{axes}d": 1.0 for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)},
    "linear": 1.0,
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. ``param`` is the slope of ``leaky_relu``."""
    checks.choice("calculate_gain", "the nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    checks.at_least_dims("fan in and fan out", tensor.shape, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


@no_grad
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform draws from ``a`` up to but not including ``b``."""
    return sampling.uniform_(tensor, a, b, generator=generator)


@no_grad
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal draws."""
    return sampling.normal_(tensor, mean, std, generator=generator)


def _standard_between(shape: tuple[int, ...], low: float, high: float, generator: Generator | None) -> Tensor:
    """Standard normal draws in an interval, by rejection from a proposal that suits where the interval lies."""
    if low + high < 0:
        return -_standard_between(shape, -high, -low, generator)
    nearest, source = max(low, 0.0), sampling.source(generator)
    rate = (nearest + math.hypot(nearest, 2)) / 2
    out = draw_uniform(generator, math.prod(shape), dtypes.float64, "cpu")
    missing = out >= 0
    while count := int(missing.sum()):
        chance = draw_uniform(generator, count, dtypes.float64, "cpu")
        if (high - low) * rate < 2:
            draws = draw_uniform(generator, count, dtypes.float64, "cpu") * (high - low) + low
            good = chance < ((nearest - draws) * (nearest + draws) / 2).exp()
        elif low > 0:
            draws = source.exponential(1 / rate, count, dtype=dtypes.float64, device="cpu") + low
            good = (chance < (-((draws - rate) ** 2) / 2).exp()) & (draws <= high)
        else:
            draws = draw_normal(generator, count, dtypes.float64, "cpu")
            good = (draws >= low) & (draws <= high)
        out[missing] = draws
        missing[missing.clone()] = ~good
    return out.reshape(shape)


@no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal draws that lie from ``a`` to ``b``."""
    if not (a < b and 0 < std < math.inf and math.isfinite(mean)):
        raise ValueError(f"trunc_normal_: needs a < b, a finite mean and std > 0; got {a=}, {b=}, {mean=}, {std=}")
    # So far out, all draws are at the nearer bound, and their squares still fit.
    low, high = (min(max(float(bound - mean) / float(std), -1e150), 1e150) for bound in (a, b))
    draws = _standard_between(tensor.shape, low, high, generator) * std + mean
    if not tensor.is_floating_point():
        return tensor.copy_(draws.clip(a, b))
    most = finfo(tensor).max
    first, last = max(float(a), -most), min(float(b), most)
    return tensor.copy_(rounded_within("trunc_normal_", draws, first, last, tensor.dtype, closed=True))


@no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def _matrix_shape(name: str, tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim != 2:
        raise ValueError(f"{name}: needs a 2-D tensor, got shape {tensor.shape}")
    return tensor.shape[0], tensor.shape[1]


@no_grad
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    return tensor.copy_(eye(*_matrix_shape("eye_", tensor), dtype=tensor.dtype, device=tensor.device))


@no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes its input on, in each group."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % checks.count("dirac_", "groups", groups, 1):
        raise ValueError(f"dirac_: needs 3 to 5 axes, the first a multiple of groups={groups}; got {tensor.shape}")
    outputs, inputs, *window = tensor.shape
    identity = eye(outputs // groups, inputs, dtype=tensor.dtype, device=tensor.device)
    tensor.zero_()[:, :, *(length // 2 for length in window)].unsqueeze(0).view(groups, -1, inputs).copy_(identity)
    return tensor


def _with_spread(tensor: Tensor, gain: float, fan: float, generator: Generator | None, uniform: bool) -> Tensor:
    if not tensor.size:
        return tensor
    std = gain / math.sqrt(fan)
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound, generator) if uniform else normal_(tensor, 0.0, std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Uniform draws with variance ``2 * gain**2 / (fan_in + fan_out)``."""
    return _with_spread(tensor, gain, sum(_calculate_fan_in_and_fan_out(tensor)) / 2, generator, uniform=True)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal draws with variance ``2 * gain**2 / (fan_in + fan_out)``."""
    return _with_spread(tensor, gain, sum(_calculate_fan_in_and_fan_out(tensor)) / 2, generator, uniform=False)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    checks.choice("kaiming", "the mode", mode.lower(), ("fan_in", "fan_out"))
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform draws with variance ``gain**2 / fan``. ``a`` is the slope of ``leaky_relu``."""
    return _with_spread(tensor, calculate_gain(nonlinearity, a), _calculate_correct_fan(tensor, mode), generator, True)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal draws with variance ``gain**2 / fan``. ``a`` is the slope of ``leaky_relu``."""
    return _with_spread(tensor, calculate_gain(nonlinearity, a), _calculate_correct_fan(tensor, mode), generator, False)


@no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times ``gain``. Later axes are flattened."""
    checks.at_least_dims("orthogonal_", tensor.shape, 2)
    rows, cols = tensor.shape[0], math.prod(tensor.shape[1:])
    q, r = qr(draw_normal(generator, (max(rows, cols), min(rows, cols)), dtypes.float64, "cpu"))
    q = q * r.diagonal().sign() * gain  # the signs make the distribution uniform
    return tensor.copy_((q.T if rows < cols else q).reshape(tensor.shape))


@no_grad
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Normal draws, with a share ``sparsity`` of each column set to zero."""
    rows, _ = _matrix_shape("sparse_", tensor)
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparse_: sparsity must be from 0 to 1, got {sparsity}")
    ranks = argsort(draw_uniform(generator, tensor.shape, dtypes.float64, tensor.device), axis=0)
    return normal_(tensor, 0.0, std, generator).mul_(ranks >= math.ceil(sparsity * rows))
