"""PyTorch's generators, and the methods that draw from them."""

from __future__ import annotations

import functools
import math
import os
import struct
from collections.abc import Callable
from typing import Any, ParamSpec, Self

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.convert import as_operand, from_host
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.modes import announce_hidden_state
from ndtensor._core.dispatch.streams import Stream, implicit_generators
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.random import discrete
from ndtensor._ops.random import generator as generator_ops
from ndtensor._ops.random.intervals import last_exact_integer, rounded_within
from ndtensor._ops.random.streams import require, scale_and_shift

P = ParamSpec("P")

_STATE = struct.Struct("<8sQQ")  # the format's name and version, the seed, and the number of draws
_STATE_FORMAT = b"ndtrng01"


class Generator:
    """A seeded source of random numbers, for the ``generator=`` of any function. It draws on any device."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = devices.device(device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Start again from a seed of up to 64 bits."""
        number = checks.integer("manual_seed", "the seed", seed)
        if not -(2**63) <= number < 2**64:
            raise ValueError(f"manual_seed: the seed must fit in 64 bits, got {number}")
        self._seed = number % 2**64
        self._source = generator_ops.Generator(self._seed)
        return self

    def seed(self) -> int:
        """Start again from a seed that the operating system picks, and return it."""
        announce_hidden_state("takes a seed from the operating system")
        return self.manual_seed(int.from_bytes(os.urandom(8)))._seed

    def initial_seed(self) -> int:
        """The last seed."""
        return self._seed

    def get_state(self) -> Tensor:
        """The state as bytes on the CPU, for ``set_state``."""
        announce_hidden_state("reads the state of a random generator")
        packed = _STATE.pack(_STATE_FORMAT, self._seed, self._source._stream.count)
        return from_host(np.frombuffer(packed, np.uint8).copy(), devices.cpu())

    def set_state(self, new_state: Tensor) -> Self:
        """Resume from where ``get_state`` was called."""
        if not isinstance(new_state, Tensor) or new_state.dtype != dtypes.uint8:
            raise TypeError("set_state: needs the uint8 tensor that get_state() or get_rng_state() returned")
        packed = new_state.cpu().numpy().tobytes()
        if len(packed) != _STATE.size or not packed.startswith(_STATE_FORMAT):
            raise ValueError(
                "set_state: these bytes are not from ndtensor's get_state(). PyTorch's own generator works "
                "differently, so its state cannot be continued; call manual_seed instead"
            )
        _, seed, count = _STATE.unpack(packed)
        self.manual_seed(seed)._source._stream.count = count
        return self

    def _live_stream(self) -> Stream:
        return self._source._stream

    def clone_state(self) -> Generator:
        """A new generator with the same state."""
        return Generator(self.device).set_state(self.get_state())

    def __getstate__(self) -> tuple[str, bytes]:
        return str(self.device), bytes(self.get_state().tolist())

    def __setstate__(self, state: tuple[str, bytes]) -> None:
        self.device = devices.device(state[0])
        self.set_state(from_host(np.frombuffer(state[1], np.uint8).copy(), devices.cpu()))


Generator.__module__ = "ndtensor.torch"  # pickles name the public path
_default: list[Generator] = []  # made on first use, so that importing ndtensor looks up no backend


def default_generator() -> Generator:
    if not _default:
        fresh = Generator()
        fresh.seed()
        _default.append(fresh)
    return _default[0]


implicit_generators.append(default_generator)


def source(generator: Generator | None) -> generator_ops.Generator:
    """What a ``generator=`` argument draws from."""
    if generator is None:
        return default_generator()._source
    if not isinstance(generator, Generator):
        raise TypeError(f"generator: must be a torch.Generator or None, got {generator!r}")
    return generator._source


def draw_uniform(generator: Generator | None, shape: Shape, dtype: DType, device: DeviceLike | None) -> Tensor:
    """Draws from [0, 1), for each part of a complex dtype."""
    draw, part = source(generator).random, dtypes.real_of(dtype)
    out = draw(shape, dtype=part, device=device)
    return out if part is dtype else out + 1j * draw(shape, dtype=part, device=device)


def draw_normal(generator: Generator | None, shape: Shape, dtype: DType, device: DeviceLike | None) -> Tensor:
    """Normal draws of variance 1, which the parts of a complex dtype share."""
    draw, part = source(generator).standard_normal, dtypes.real_of(dtype)
    out = draw(shape, dtype=part, device=device)
    return out if part is dtype else (out + 1j * draw(shape, dtype=part, device=device)) * math.sqrt(0.5)


def _like(x: Tensor) -> dict[str, Any]:
    return {"size": x.shape, "dtype": x.dtype, "device": x.device}


def _working_dtype(name: str, x: Tensor) -> DType:
    """The dtype in which draws for ``x`` are scaled and shifted, so that a half type is rounded only once."""
    if not x._kind.floating:
        raise TypeError(f"{name}: needs a floating-point dtype, got {x.dtype}; for integers use random_")
    return dtypes.float32 if dtypes.is_half(x.dtype) else x.dtype


def _as_bound(name: str, bound: Any) -> Any:
    """A bound as a Python number or a floating-point tensor, so that ``high - low`` cannot wrap around."""
    value = as_operand(bound, name)
    return value.to(dtypes.float64) if isinstance(value, Tensor) and value.dtype != dtypes.float32 else value


def uniform_(x: Tensor, /, a: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from ``a`` up to but not including ``to``."""
    low, high = (_as_bound("uniform_", bound) for bound in (a, to))
    require("uniform_", -math.inf < low <= high < math.inf, f"needs finite bounds in order, got {a} and {to}")
    working = dtypes.real_of(_working_dtype("uniform_", x))

    def part() -> Tensor:
        draws = source(generator).random(x.shape, dtype=working, device=x.device)
        if high / 2 - low / 2 < 1e38:
            draws = scale_and_shift(draws, high - low, low)
        else:  # the width may overflow
            draws = scale_and_shift(draws, high / 2 - low / 2, low / 2) * 2
        return rounded_within("uniform_", draws, low, high, dtypes.real_of(x.dtype))

    return x.copy_(part() + 1j * part() if x._kind.is_complex else part())


def normal_(x: Tensor, /, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal draws."""
    require("normal_", std >= 0, f"std must be at least 0, got {std}")
    return x.copy_(scale_and_shift(draw_normal(generator, x.shape, _working_dtype("normal_", x), x.device), std, mean))


def log_normal_(x: Tensor, /, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with the exponentials of normal draws."""
    return x.copy_(source(generator).lognormal(mean, std, **_like(x)))


def exponential_(x: Tensor, /, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential draws of rate ``lambd``. They are never 0, so their logarithms are finite."""
    require("exponential_", lambd > 0, f"lambd must be positive, got {lambd}")
    draws, limits = source(generator).exponential(1 / lambd, **_like(x)), finfo(x)
    return x.copy_(draws.clip(min=limits.smallest_normal * limits.eps) if lambd < math.inf else draws)


def cauchy_(x: Tensor, /, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with Cauchy draws."""
    require("cauchy_", sigma > 0, f"sigma must be positive, got {sigma}")
    draws = source(generator).standard_cauchy(x.shape, dtype=_working_dtype("cauchy_", x), device=x.device)
    return x.copy_(scale_and_shift(draws, sigma, median))


def geometric_(x: Tensor, /, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success."""
    return x.copy_(source(generator).geometric(p, **_like(x)))


def _max_exact_integer(x: Tensor) -> int:
    return min(last_exact_integer(x.dtype), 2**63 - 1)


def _with_optional_upper_bound(fill: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Tell ``random_(low, None)``, which has no upper bound, from ``random_(to)``."""

    @functools.wraps(fill)
    def method(x: Tensor, /, *bounds: Any, **options: Any) -> Tensor:
        if len(bounds) == 2 and bounds[1] is None:
            bounds = bounds[0], _max_exact_integer(x) + 1
        elif options.get("to", 0) is None:
            options["to"] = _max_exact_integer(x) + 1
        return fill(x, *bounds, **options)  # type: ignore[arg-type]

    return method  # type: ignore[return-value]


@_with_optional_upper_bound
def random_(x: Tensor, /, a: int | None = None, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with integers: ``random_(low, to)`` or ``random_(to)``.

    ``random_()`` and ``random_(low, None)`` go up to the last integer that the dtype holds exactly.
    """
    low, high = (0, _max_exact_integer(x) + 1 if a is None else a) if to is None else (a or 0, to)
    return x.copy_(source(generator).integers(low, high, **_like(x)))


def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities in ``input``, or with probability ``p``, and zeros elsewhere."""
    return discrete.bernoulli("bernoulli", source(generator), input, input if p is None else p).to(input.dtype)


def bernoulli_(x: Tensor, /, p: float | Tensor = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability ``p``, and zeros elsewhere."""
    return x.copy_(discrete.bernoulli("bernoulli_", source(generator), x, p))


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices drawn from each row of weights."""
    return discrete.multinomial(source(generator), input, num_samples, replacement)
