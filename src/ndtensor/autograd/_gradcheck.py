"""Checks of derivatives against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.backward import grad
from ndtensor._core.autograd.engine import ancestry
from ndtensor._core.autograd.grad_mode import enable_grad
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.convert import asarray
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers

_Array = np.ndarray[Any, Any]
_COTANGENT = -2.0  # not 1, which would pass a VJP that ignores its cotangent


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _flatten_args(func: Callable[..., Any], inputs: Any) -> tuple[Callable[..., Any], list[Any]]:
    """``func`` as a function of the leaves of its arguments, and those leaves."""
    args = _as_tuple(inputs)
    return lambda *values: func(*containers.unflatten(args, values)), containers.leaves(args)


def _floating_outputs(results: Any) -> list[Tensor]:
    found = [y for y in containers.leaves(results) if isinstance(y, Tensor) and y._kind.floating]
    if not found:
        raise ValueError("gradcheck: the function must return at least one floating-point tensor")
    return found


def _to_vector(x: Tensor) -> _Array:
    """The elements as a new flat float64 array. A complex element becomes its real and imaginary parts."""
    return (
        np.array(x.numpy(force=True), np.complex128 if x.is_complex() else np.float64, order="C")
        .reshape(-1)
        .view(np.float64)
    )


def _from_vector(numbers: _Array, like: Tensor) -> Tensor:
    values = numbers.view(np.complex128) if like.is_complex() else numbers
    return asarray(values.reshape(like.shape), dtype=like.dtype, device=like.device, copy=True)


def _evaluate(
    func: Callable[..., Any], args: Sequence[Any], points: dict[int, _Array]
) -> tuple[list[Tensor], list[Tensor]]:
    leaves = {at: _from_vector(point, args[at]).requires_grad_() for at, point in points.items()}
    # Clones, so that the function may write to its arguments.
    given = [leaves.get(at, x).clone() if isinstance(x, Tensor) else x for at, x in enumerate(args)]
    return list(leaves.values()), _floating_outputs(func(*given))


def _check_arguments_used(given: dict[int, Tensor], leaves: list[Tensor], results: list[Tensor]) -> None:
    """Both Jacobians are zero, and so agree, if the function reads an input from its closure instead."""
    used = set(ancestry(filter(None, map(edge_of, results))))
    for (at, x), leaf in zip(given.items(), leaves):
        if edge_of(x) in used and edge_of(leaf) not in used:
            raise ValueError(
                f"gradcheck: the function ignores the copy of input {at} that it is given, and uses the original, "
                "so nothing would be checked; compute the result from the arguments"
            )


def _analytical_jacobians(leaves: list[Tensor], results: list[Tensor]) -> list[_Array]:
    rows = []
    for y in results:
        for basis in np.eye(_to_vector(y).size):
            parts = [x.new_zeros(x.shape) for x in leaves]
            if y.requires_grad:
                parts = list(
                    grad(y, leaves, _from_vector(_COTANGENT * basis, y), retain_graph=True, materialize_grads=True)
                )
            rows.append([_to_vector(part) / _COTANGENT for part in parts])
    return [np.reshape([row[at] for row in rows], (len(rows), _to_vector(x).size)) for at, x in enumerate(leaves)]


def _label(position: int, tensors: Sequence[Tensor], numbers: Sequence[int]) -> str:
    for number, x in zip(numbers, tensors):
        width = 2 if x.is_complex() else 1
        if position < width * x.size:
            index = list(map(int, np.unravel_index(position // width, x.shape)))
            return f"{number}{index or ''}{('.real', '.imag')[position % 2] if width == 2 else ''}"
        position -= width * x.size
    raise AssertionError(position)


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare the whole Jacobian of ``func`` with central differences, for the inputs that require grad.

    A mismatch raises ``GradcheckError``, or gives ``False`` if ``raise_exception`` is false.

    ``eps`` is the step. A derivative may be off by ``atol`` plus ``rtol`` times the size of the central difference.
    """
    func, args = _flatten_args(func, inputs)
    points = {at: _to_vector(x) for at, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad}
    if not points:
        raise ValueError("gradcheck: at least one input must be a tensor that requires grad")
    if any(dtypes.real_of(args[at].dtype) != dtypes.float64 for at in points):
        warnings.warn("gradcheck: finite differences need float64 or complex128 inputs to be accurate", stacklevel=2)
    with enable_grad():
        leaves, results = _evaluate(func, args, points)
        _check_arguments_used({at: args[at] for at in points}, leaves, results)
        for (at, point), analytic in zip(points.items(), _analytical_jacobians(leaves, results)):
            for column in range(point.size):
                step = eps * (np.arange(point.size) == column)
                plus, minus = (
                    np.concatenate([_to_vector(y) for y in _evaluate(func, args, {**points, at: moved})[1]])
                    for moved in (point + step, point - step)
                )
                with np.errstate(all="ignore"):
                    numeric = (plus - minus) / (2 * eps)
                    wrong = np.flatnonzero(~(np.abs(analytic[:, column] - numeric) <= atol + rtol * np.abs(numeric)))
                if wrong.size and raise_exception:
                    raise GradcheckError(
                        f"gradcheck: the derivative of output {_label(wrong[0], results, range(len(results)))} with "
                        f"respect to input {_label(column, [args[at]], [at])} is {analytic[wrong[0], column]} by "
                        f"backward, but {numeric[wrong[0]]} by finite differences"
                    )
                if wrong.size:
                    return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """``gradcheck`` of the gradient of ``func``, in the inputs and in ``grad_outputs`` (by default random)."""
    func, args = _flatten_args(func, inputs)
    tracked = [at for at, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]
    if not tracked:
        raise ValueError("gradgradcheck: at least one input must be a tensor that requires grad")
    with enable_grad():
        leaves, results = _evaluate(func, args, {at: _to_vector(args[at]) for at in tracked})
    _check_arguments_used({at: args[at] for at in tracked}, leaves, results)
    if grad_outputs is None:
        draw = np.random.default_rng(0).normal
        grad_outputs = [_from_vector(draw(size=_to_vector(y).size), y).requires_grad_() for y in results]
    if (count := len(_as_tuple(grad_outputs))) != len(results):
        raise ValueError(f"gradgradcheck: got {count} grad_outputs for {len(results)} floating-point results")

    def gradient(*values: Any) -> list[Tensor]:
        leaves = [values[at] for at in tracked]
        results = _floating_outputs(func(*(x.clone() if isinstance(x, Tensor) else x for x in values[: len(args)])))
        pairs = [(y, g) for y, g in zip(results, values[len(args) :]) if y.requires_grad]
        if not pairs:
            return [x.new_zeros(x.shape) for x in leaves]
        outputs, cotangents = zip(*pairs)
        return list(grad(outputs, leaves, cotangents, create_graph=True, materialize_grads=True))

    everything = (*args, *_as_tuple(grad_outputs))
    return gradcheck(gradient, everything, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception)
