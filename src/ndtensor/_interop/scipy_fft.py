"""The cosine and sine transforms of ``scipy.fft``, which it would otherwise compute outside the Array API."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor, from_host
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._ops.reductions.standard import widened
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.shape.views import moveaxis
from ndtensor._ops.signal import fft as fft_ops

# Each transform of N points is y[k] = 2 * sum(x[n] * trig(pi * (k + a) * (n + b) / (N + c))), with half weight on some
# ends of x. A row holds a, b, c, those ends, and the ends of y that orthogonalizing scales.
_Ends = tuple[int, ...]
_FORMS: dict[tuple[str, int], tuple[float, float, int, _Ends, _Ends]] = {
    ("dct", 1): (0, 0, -1, (0, -1), (0, -1)),
    ("dct", 2): (0, 0.5, 0, (), (0,)),
    ("dct", 3): (0.5, 0, 0, (0,), ()),
    ("dct", 4): (0.5, 0.5, 0, (), ()),
    ("dst", 1): (1, 1, 1, (), ()),
    ("dst", 2): (1, 0.5, 0, (), (-1,)),
    ("dst", 3): (0.5, 1, 0, (-1,), ()),
    ("dst", 4): (0.5, 0.5, 0, (), ()),
}
_NORM_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _along_last(name: str, x: Tensor, form: int, norm: Any, orthogonalize: bool) -> Tensor:
    if x._kind.is_complex:
        real, imag = (_along_last(name, part, form, norm, orthogonalize) for part in (x.real, x.imag))
        return real + 1j * imag
    family, power, length = name.strip("in"), _NORM_POWERS[norm], x.shape[-1]
    if name.startswith("i"):
        form, power = {2: 3, 3: 2}.get(form, form), 1 - power
    a, b, c, halved, scaled = _FORMS[family, form]
    period, places = length + c, np.arange(length)
    if period < 1:
        raise ValueError(f"{name}: type 1 needs at least 2 points, got {length}")
    before = np.exp(-1j * np.pi * a * places / period)
    after = np.exp(-1j * np.pi * b * (places + a) / period) * (2 if family == "dct" else 2j) / (2 * period) ** power
    before[list(halved)] *= math.sqrt(0.5) if orthogonalize else 0.5
    after[list(scaled)] *= math.sqrt(0.5) if orthogonalize else 1.0
    first, last = (from_host(each.astype(dtypes.complex_of(x.dtype)), x._kind.place) for each in (before, after))
    spectrum = fft_ops.fft(x * first, n=2 * period) if a else fft_ops.rfft(x * first.real, n=2 * period)
    return (spectrum[..., :length] * last).real.clone()


def _several(
    name: str,
    x: Tensor,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: Any = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Tensor:
    """SciPy's signature. ``overwrite_x`` and ``workers`` are permissions, which this does not need."""
    checks.choice(name, "type", type, (1, 2, 3, 4))
    checks.choice(name, "norm", norm, tuple(_NORM_POWERS))
    if workers is not None and checks.integer(name, "workers", workers) == 0:
        raise ValueError(f"{name}: workers must not be zero")
    given = None if s is None else checks.integers(name, "the lengths", s)
    chosen = checks.axes_of(name, range(-len(given), 0) if axes is None and given is not None else axes, x.ndim)
    if given is not None and len(given) != len(chosen):
        raise ValueError(f"{name}: the lengths {given} and the axes {axes} differ in number")
    out = widened(as_tensor(x, name, FLOATING))
    for axis, wanted in zip(chosen, given or [-1] * len(chosen)):
        length = checks.count(name, "the number of data points", x.shape[axis] if wanted == -1 else wanted, 1)
        lanes = moveaxis(out, axis, -1)[..., :length]
        lanes = pad(lanes, {-1: (0, length - x.shape[axis])}) if length > x.shape[axis] else lanes
        lanes = _along_last(name, lanes, type, norm, norm == "ortho" if orthogonalize is None else orthogonalize)
        out = moveaxis(lanes, -1, axis)
    return out


def _one(name: str, x: Tensor, type: int = 2, n: Any = None, axis: int = -1, *rest: Any, **options: Any) -> Tensor:
    lengths = None if n is None else [checks.count(name, "the number of data points", n, 1)]
    return _several(name, x, type, lengths, [axis], *rest, **options)


_TRANSFORMS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("dct", "idct", "dst", "idst"), _one),
    **dict.fromkeys(("dctn", "idctn", "dstn", "idstn"), _several),
}


class _Backend:
    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[0] if args else kwargs.get("x")
        if not isinstance(x, Tensor) or method.__name__ not in _TRANSFORMS:
            return NotImplemented
        if x._kind.place.is_cpu and x.dtype in (dtypes.float32, dtypes.float64) and not is_recorded(x):
            options = {name: value for name, value in kwargs.items() if name != "x"}
            own = method(to_host(x).copy(), *args[1:], **options)  # SciPy's kernel is faster
            return from_host(own, x._kind.place)
        return _TRANSFORMS[method.__name__](method.__name__, *args, **kwargs)


def register(fft: ModuleType) -> None:
    fft.register_backend(_Backend)
