"""Assertions on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.convert import asarray
from ndtensor._core.tensor import Tensor
from ndtensor.torch._front import not_offered

__all__ = ["assert_close"]

_TOLERANCES = {"float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            raise AssertionError(f"The keys{path and ' of item '}{path} differ: {actual.keys() ^ expected.keys()}")
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        if len(actual) != len(expected):
            raise AssertionError(f"The lengths{path and ' of item '}{path} differ: {len(actual)} and {len(expected)}")
        for at, (first, second) in enumerate(zip(actual, expected)):
            yield from _pairs(first, second, f"{path}[{at}]")
    elif actual is not None or expected is not None:
        yield actual, expected, path


def _mismatch(a: Tensor, b: Tensor, rtol: float | None, atol: float | None, equal_nan: bool) -> str | None:
    if rtol is None or atol is None:
        rtol, atol = max(_TOLERANCES.get(dtypes.real_of(x.dtype).name, (0.0, 0.0)) for x in (a, b))
    wrong = ~a.isclose(b, rtol, atol, equal_nan) if rtol or atol or a._kind.floating else a != b
    if not wrong.any():
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements are not close (rtol={rtol}, atol={atol}); "
        f"the first, at {first}, is {a[first].item()} and should be {b[first].item()}"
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
    """Raise ``AssertionError`` unless tensors or numbers, also in sequences and mappings, agree for their dtype."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    for *given, path in _pairs(actual, expected, ""):
        a, b = (asarray(x, requires_grad=False) for x in given)
        facts = [
            ("shapes", True, a.shape, b.shape),
            ("dtypes", check_dtype, a.dtype, b.dtype),
            ("devices", check_device, a.device, b.device),
            ("strides", check_stride, a.stride(), b.stride()),
        ]
        problem = next((f"The {what} differ: {x} and {y}" for what, check, x, y in facts if check and x != y), None)
        if problem := problem or _mismatch(a, b.to(a.device), rtol, atol, equal_nan):
            problem += path and f", in item {path}"
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


__getattr__ = functools.partial(not_offered, __name__)
