"""How a ``Function`` runs under ``vmap`` if it has a rule of its own, or cannot work on examples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndtensor._core.autograd.copies import map_saved, saved_tensors
from ndtensor._core.tensor import Tensor
from ndtensor.autograd._looping import Opaque, call, evaluate


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str = "different"


def _filled(template: Any, tensors: Sequence[Any]) -> Any:
    source = iter(tensors)
    return map_saved(lambda _: next(source), template)


def _by_rule(
    name: str, rule: Callable[..., Any], args: Any, returned: list[Any], flags: Sequence[bool], size: int
) -> Opaque:
    def function(*tensors: Tensor) -> list[Tensor]:
        in_dims = [0 if flag else None for flag in flags]
        dims = _filled(tuple([x if saved_tensors(x) else None for x in args]), in_dims)
        found = rule(VmapInfo(size), dims, *_filled(args, tensors))
        if not isinstance(found, tuple) or len(found) != 2:
            raise TypeError(f"{name}.vmap: must return a pair (output, out_dims), got a {type(found).__name__}")
        outputs = found[0] if isinstance(found[0], tuple) else (found[0],)
        out_dims = found[1] if isinstance(found[1], tuple | list) else (found[1],) * len(outputs)
        pairs = [(y, dim) for y, dim in zip(outputs, out_dims) if isinstance(y, Tensor)]
        results = [y.expand(size, *y.shape) if dim is None else y.movedim(dim, 0) for y, dim in pairs]
        if len(out_dims) != len(outputs) or any(y.shape[0] != size for y in results):
            raise ValueError(f"{name}.vmap: out_dims must name an axis of length {size} in each output, or be None")
        returned[:] = [found[0]]
        return results

    return Opaque(name, function)


def applied(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name, returned, rule = function.__name__, list[Any](), getattr(function, "vmap", None)

    def each(*tensors: Tensor) -> list[Tensor]:
        given, keywords = _filled((args, options), tensors)
        returned[:] = [function.apply(*given, **keywords)]
        if not {*map(id, tensors)}.isdisjoint(map(id, results := saved_tensors(returned))) and _writes(function):
            raise RuntimeError(f"vmap: {name} writes to its argument, so it needs a vmap method, or ndtensor's own ops")
        return results

    if rule is not None and options:
        raise TypeError(f"vmap: {name}.vmap takes no keyword arguments; pass {', '.join(options)} by position")
    op = Opaque(name, each, rule and functools.partial(_by_rule, name, rule, args, returned))
    results = call(op, saved_tensors((args, options)))
    return _filled(returned[0], results)


def _writes(function: Any) -> bool:
    methods: list[Any] = [getattr(function, name, None) for name in ("forward", "setup_context")]
    return any("mark_dirty" in method.__code__.co_names for method in methods if hasattr(method, "__code__"))


def for_each(name: str, method: Callable[..., Any], *args: Any) -> Any:
    """Call ``backward`` or ``jvp`` for each element. The results have no history."""
    returned: list[Any] = []

    def each(*tensors: Tensor) -> list[Tensor]:
        returned[:] = [method(*_filled(args, tensors))]
        return saved_tensors(returned)

    results = evaluate(Opaque(name, each), saved_tensors(args))
    return _filled(returned[0], results)
