"""Functions that draw random tensors."""

from __future__ import annotations

import functools
from typing import Any, Unpack

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor._methods import sampling
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._methods.sampling import Generator, draw_normal, draw_uniform, source
from ndtensor._methods.shapes import sizes
from ndtensor.torch._creation import Options, make, make_like, make_sized
from ndtensor.torch._front import common_dtype, unary

__all__ = [
    "bernoulli", "binomial", "multinomial", "normal", "poisson", "rand", "rand_like", "randint", "randint_like",
    "randn", "randn_like", "randperm",
]  # fmt: skip

bernoulli = unary(sampling.bernoulli)
multinomial = unary(sampling.multinomial)


def rand(
    *lengths: Shape, size: Shape | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform draws from [0, 1)."""
    return make_sized("rand", functools.partial(draw_uniform, generator), sizes("rand", lengths, size), options)


def randn(
    *lengths: Shape, size: Shape | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Normal draws of mean 0 and variance 1."""
    return make_sized("randn", functools.partial(draw_normal, generator), sizes("randn", lengths, size), options)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: Format | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """``rand`` with the shape of ``input``, and by default its dtype and device."""
    return make_like("rand_like", functools.partial(draw_uniform, generator), input, memory_format, options)


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: Format | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """``randn`` with the shape of ``input``, and by default its dtype and device."""
    return make_like("randn_like", functools.partial(draw_normal, generator), input, memory_format, options)


def _integers(name: str, bounds: tuple[Any, ...], low: Any, high: Any, generator: Generator | None) -> Any:
    given = [*(() if low is None else (low,)), *bounds, *(() if high is None else (high,))]
    if len(given) not in (1, 2) or (low is not None and (bounds or high is None)):
        raise TypeError(f"{name}: needs high, or low and high")
    start, stop = (checks.integer(name, "a bound", bound) for bound in [0, *given][-2:])
    return lambda shape, dtype, device: source(generator).integers(start, stop, shape, dtype=dtype, device=device)


def randint(
    *given: Any,
    low: int | None = None,
    high: int | None = None,
    size: Shape | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Uniform integers below ``high``: ``randint(high, size)`` or ``randint(low, high, size)``."""
    if size is None:
        if not given or not isinstance(given[-1], tuple | list):
            raise TypeError("randint: needs a size, such as (3,), after the bounds")
        given, size = given[:-1], given[-1]
    return make(
        "randint", functools.partial(_integers("randint", given, low, high, generator), size), dtypes.int64, options
    )


def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    memory_format: Format | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """``randint`` with the shape of ``input``, and by default its dtype and device."""
    return make_like(
        "randint_like", _integers("randint_like", bounds, low, high, generator), input, memory_format, options
    )


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers below ``n`` in a random order."""
    count, draws = checks.count("randperm", "n", n), source(generator)
    return make("randperm", lambda dtype, at: draws.permutation(count, dtype=dtype, device=at), dtypes.int64, options)


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Shape | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal draws, of shape ``size`` or one for each mean and standard deviation. They are outside the graph."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    loc, scale = (x.detach() if isinstance(x, Tensor) else x for x in (mean, std))

    def draw(dtype: DType, device: Any) -> Tensor:
        return source(generator).normal(loc, scale, size, dtype=dtype, device=device)

    return make("normal", draw, common_dtype("normal", *tensors) if tensors else get_default_dtype(), options)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """A Poisson draw for each rate."""
    return source(generator).poisson(input.detach(), dtype=input.dtype)


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in ``count`` trials of probability ``prob``."""
    return source(generator).binomial(count.detach(), prob.detach(), dtype=count.dtype)
