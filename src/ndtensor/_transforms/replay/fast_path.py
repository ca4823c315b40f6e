"""The quickest way to replay a pure function of a few tensors: one generated Python function, with no loop in it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from types import CodeType
from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.dispatch.modes import active
from ndtensor._core.tensor import Tensor, new
from ndtensor._transforms.replay.recording import Recording
from ndtensor.backend._ir.nodes import Failed

FastPath = Callable[[tuple[Any, ...]], Any]
_MOST_TERMS = 16

# The context holds the grad mode, np.errstate and the like. Comparing it can raise, from another library's variable.
_TEMPLATE = """
def replay(args):
    try:
        {arguments} = args
        if active or dtypes.defaults_version != version or copy_context() != context or not ({conditions}):
            return NotImplemented
    except Exception:
        return NotImplemented
    try:
        {outputs} = run([{arrays}])
    except Failed:
        return NotImplemented
    recording.replays += 1
    {wrapping}
    return {result}
"""
_ARGUMENT = (
    "type(x{0}) is Tensor and x{0}._kind is kind{0} and x{0}._history is None "
    "and (data{0} := x{0}._data).shape == shape{0} and data{0}.strides == strides{0}"
)
_RESULT = "y{0} = new(Tensor); y{0}._data = out{0}; y{0}._kind = result{0}; y{0}._storage = y{0}._history = None"


@functools.lru_cache(maxsize=64)
def _code(count: int, guards: int, used: tuple[int, ...], results: int, is_single: bool) -> CodeType:
    conditions = [
        *map(_ARGUMENT.format, range(count)),
        *[f"x{at} is not x{other}" for at in range(count) for other in range(at)],
        *[f"get{at}() is value{at}" for at in range(guards)],
    ]
    arguments = "".join([f"x{at}, " for at in range(count)])
    text = _TEMPLATE.format(
        arguments=arguments,
        conditions=" and ".join(conditions),
        outputs="".join([f"out{at}, " for at in range(results)]),
        arrays=", ".join([f"data{at}" for at in used]),
        wrapping="; ".join(map(_RESULT.format, range(results))),
        result="y0" if is_single else f"make([{arguments}{', '.join([f'y{at}' for at in range(results)])}])",
    )
    return compile(text, "<ndtensor.jit>", "exec")


def fast_path_for(recording: Recording, args: Sequence[Any], result: Any) -> FastPath | None:
    """For calls like one that has just been replayed. It gives ``NotImplemented`` for any other."""
    plan, guards = recording.pure_plan(), recording.guards
    if plan is None or guards.arrays or not 0 < len(args) <= _MOST_TERMS or len(guards.values) > 4 * _MOST_TERMS:
        return None
    count, used, kinds = plan
    if count != len(args) or not kinds or any(type(x) is not Tensor or not x._kind.place.is_cpu for x in args):
        return None
    names = {"Failed": Failed, "Tensor": Tensor, "active": active, "copy_context": copy_context, "dtypes": dtypes}
    names |= {"context": copy_context(), "version": dtypes.defaults_version, "new": new, "recording": recording}
    names |= {"make": recording.make, "run": recording.executable.run}
    for at, x in enumerate(args):
        names |= {f"kind{at}": x._kind, f"shape{at}": x.shape, f"strides{at}": x._data.strides}
    for at, (get, value) in enumerate(zip(guards.getters, guards.values)):
        names |= {f"get{at}": get, f"value{at}": value}
    names |= {f"result{at}": kind for at, kind in enumerate(kinds)}
    exec(_code(count, len(guards.values), used, len(kinds), len(kinds) == 1 and type(result) is Tensor), names)
    return names["replay"]  # type: ignore[return-value]
