"""``assert_close``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.tensor import Tensor

_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def _is_sequence(x: Any) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, str | bytes)


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str] | str]:
    """The leaves of two containers side by side, and a complaint for each place where their structure differs."""
    where = f" at {path}" if path else ""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if odd := actual.keys() ^ expected.keys():
            yield f"The keys differ{where}: only one side has {', '.join(sorted(map(repr, odd)))}."
        for key in actual:
            if key in expected:
                yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            yield f"The lengths differ{where}: {len(actual)} and {len(expected)}."
        for at, pair in enumerate(zip(actual, expected)):
            yield from _pairs(*pair, f"{path}[{at}]")
    elif any(x is None or isinstance(x, Mapping) for x in (actual, expected)):
        if actual is not expected:
            yield f"The types differ{where}: {type(actual).__name__} and {type(expected).__name__}."
    else:
        yield actual, expected, where


def _tensor(x: Any) -> Tensor:
    return asarray(x, device=None if isinstance(x, Tensor) else "cpu")


def _values(x: Tensor) -> np.ndarray[Any, Any]:
    """Wide enough that taking a difference loses nothing. Reading them does not count as an export."""
    host = to_host(x)
    return host.astype(np.complex128 if x._kind.is_complex else np.float64) if x._kind.floating else host


def _distances(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if a.dtype.kind in "fc" or b.dtype.kind in "fc":
        return np.asarray(np.abs(a - b))
    return np.abs(a.astype(object) - b.astype(object)).astype(np.float64)  # type: ignore[no-any-return]


def _differences(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    a, b = _values(actual).ravel(), _values(expected).ravel()
    (spots,) = np.nonzero((a != b) & ~(equal_nan & np.isnan(a) & np.isnan(b)))
    a, b = a[spots], b[spots]
    with np.errstate(all="ignore"):
        apart = _distances(a, b)
        wrong = ~(np.isfinite(a) & np.isfinite(b) & (apart <= atol + rtol * np.abs(b * 1.0)))
    if not wrong.any():
        return None
    worst = np.argmax(np.where(wrong, apart, -1.0))
    index = tuple(int(each) for each in np.unravel_index(spots[worst], actual.shape))
    return (
        f"{wrong.sum()} of {actual.size} elements are further apart than rtol={rtol:g} and atol={atol:g} allow. "
        f"The furthest is at index {index}: got {a[worst]}, expected {b[worst]}."
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise ``AssertionError`` unless the shapes are equal and ``|actual - expected| <= atol + rtol * |expected|``.

    Each side is a tensor, an array, a number, or a sequence or mapping of these. The default tolerances are
    PyTorch's for the narrower dtype, and zero for integers. Devices are compared between two tensors, and dtypes
    wherever both sides have one. ``msg`` replaces the message, or is a function of it.

    With ``equal_nan``, two NaNs are close. ``check_device`` and ``check_dtype`` can turn those comparisons off, and
    ``check_stride`` adds one of the strides.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    if rtol is not None and atol is not None and not (rtol >= 0 and atol >= 0):
        raise ValueError(f"assert_close: the tolerances must be at least 0, got rtol={rtol} and atol={atol}")

    def problem(left: Any, right: Any, where: str) -> str | None:
        a, b = _tensor(left), _tensor(right)
        both = isinstance(left, Tensor) and isinstance(right, Tensor)
        typed = [x for x, given in ((a, left), (b, right)) if hasattr(given, "dtype")]
        for what, checked, one, other in (
            ("shapes", True, a.shape, b.shape),
            ("devices", check_device and both, a.device, b.device),
            ("dtypes", check_dtype and len(typed) == 2, a.dtype, b.dtype),
            ("strides", check_stride, a.stride(), b.stride()),
        ):
            if checked and one != other:
                return f"The {what} differ{where}: {one} and {other}."
        usual = [_TOLERANCES[dtypes.real_of(x.dtype).name] for x in typed or (a, b) if x._kind.floating]
        limits = max(usual, default=(0.0, 0.0)) if rtol is None or atol is None else (rtol, atol)
        found = _differences(a, b, *limits, equal_nan)
        return found and f"The values differ{where}. {found}"

    for item in _pairs(actual, expected, ""):
        if message := item if isinstance(item, str) else problem(*item):
            raise AssertionError(message if msg is None else msg(message) if callable(msg) else msg)
