"""A user's function that a solver calls, and the tensors from outside that it depends on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor._core.autograd.engine import Pass
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import Leaf, Node, departures, edge_of, graph_users, next_order
from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.modes import announce_hidden_state
from ndtensor._core.dispatch.op import with_history
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.forward.rules import Tangent, transpose
from ndtensor._transforms.record.recorder import unseen
from ndtensor.autograd._trace import traced_argument
from ndtensor.scipy._namesakes import Host, constant, on_the_host, tensors_in
from ndtensor.scipy._solvers.frozen import frozen
from ndtensor.scipy._solvers.jumps import Probe, Switch, Switches, find_jump

Gradients = list[Tensor | None]

_ADVICE = (
    "A function that a solver differentiates must compute with tensors: return a list or np.stack([...]) in place of "
    "np.array([...]) or a filled np.zeros, and call np.exp and the like in place of math.exp."
)


def as_array(value: Any) -> Host:
    """What a function has returned, as an array that a solver may keep."""
    if not isinstance(value, Tensor) and tensors_in([value]):
        value = xp.asarray(value)
    host = np.array(on_the_host(value))
    return host.astype(np.promote_types(host.dtype, np.float64), copy=False)


def as_point(x: Any, place: Place) -> Tensor:
    """A solver's array, which it will write to again, as a tensor."""
    return from_host(np.array(x, np.result_type(x, np.float64), order="C"), place)


def strictly(function: Callable[..., Any], *arguments: Any) -> Tensor:
    """Call a function that is to be differentiated. ``float`` of a tensor in the graph raises."""
    token = departures.set([])
    try:
        return call_in(True, lambda: xp.asarray(function(*arguments)))
    except (RuntimeError, ValueError) as error:
        if "left the Array API" in f"{error}{error.__cause__}" and _ADVICE not in getattr(error, "__notes__", ()):
            error.add_note(_ADVICE)
        raise
    finally:
        departures.reset(token)


def gradients(
    out: Tensor,
    g: Tensor,
    nodes: Sequence[Node | None],
    create: bool = False,
    others: Collection[Node | None] = (),
    reached: Any = None,
) -> Gradients:
    """Partial derivatives: the pass ends at each of the nodes, and at the ``others``."""
    run = Pass({node for node in (*nodes, *others) if node}, True, create)
    run.stops = True
    if edge := edge_of(out):
        run.run([(edge, g, reached)])
    return [run.found[node].value if node in run.found else None for node in nodes]


def tangent_of(out: Tensor, nodes: Sequence[Node | None], tangents: Sequence[Tensor | None]) -> Tensor:
    """The partial derivative of ``out`` along the tangents of some nodes."""
    sources = {node: Tangent(t) for node, t in zip(nodes, tangents) if node and t is not None}
    found = transpose([edge_of(out)], sources)[0] if sources and edge_of(out) else None
    return xp.zeros_like(out) if found is None else found.value


def _slope_of_switch(switch: Switch, elements: Host, nodes: Sequence[Node | None]) -> float:
    argument = call_in(True, switch.argument)
    weights = elements * np.linspace(1, 2, elements.size).reshape(elements.shape)  # so that they do not cancel
    found = gradients(argument, constant(weights, argument), nodes)
    return sum(float(np.abs(to_host(each)).sum()) for each in found if each is not None)


class Callback:
    """While the solver runs, it collects the nodes that its results lead back to, which are ``captured``."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        announce_hidden_state(f"calls {name}, whose steps depend on values (call it outside)")
        for check in graph_users.get():  # forward mode must keep the graph
            check(None, False)
        self.name, self._function, self._start = name, function, next_order()
        self.captured: dict[Node, None] = {}
        self._samples: list[tuple[Sequence[Any], Host]] = []
        self._calls, self._stride, self._is_sealed = 0, 1, False

    def _changed(self) -> RuntimeError:
        return RuntimeError(
            f"backward: the function given to {self.name} has changed since the solve, so its gradient cannot be "
            "found. It must not be random, and the objects that it reads must not change until after backward"
        )

    def _follow(self, out: Tensor, point: Sequence[Any], begin: int) -> None:
        """Walk back from a result to the nodes that are older than the solve, or to leaves older than this call."""
        seen = {None, *[edge_of(x) for x in point if isinstance(x, Tensor)]}
        stack = [edge_of(out)]
        while stack:
            if (node := stack.pop()) is None or node in seen or node in self.captured:
                continue
            seen.add(node)
            if node.order <= (begin if type(node) is Leaf else self._start):
                stack += node.edges
            elif self._is_sealed:
                raise self._changed()
            else:
                self.captured[node] = None

    def __call__(self, *point: Any) -> Tensor:
        """The result with its graph."""
        begin, out = next_order(), strictly(self._function, *point)
        self._follow(out, point, begin)
        return out

    def array(self, *point: Any) -> Host:
        """The result for the solver. The arguments are constants."""
        if self._is_sealed or not enabled.get():
            return as_array(self._function(*point))
        kept, begin = [x.clone() if isinstance(x, Tensor) else x for x in point], next_order()
        self._follow(out := strictly(self._function, *point), (), begin)
        self._keep(kept, value := as_array(out))
        return value.copy()

    def _keep(self, point: Sequence[Any], value: Host) -> None:
        """The last call, and a few that are spread over the solve."""
        if self._calls and (self._calls - 1) % self._stride:
            self._samples.pop()
        elif len(self._samples) > min(16, (1 << 16) // (value.size or 1) + 1):
            self._samples, self._stride = self._samples[::2], 2 * self._stride
        self._samples.append((point, value))
        self._calls += 1

    def _probe(self, point: Sequence[Any]) -> Probe:
        """The state, if there is one, moves with what it depends on."""
        own = [x.clone() if isinstance(x, Tensor) else x for x in point]
        own[1:] = [traced_argument(self.name, x) for x in own[1:]]
        begin, switches = next_order(), Switches()
        with np.errstate(all="ignore"):
            out = unseen(switches.run, strictly, self._function, *own)
        for operand in () if self._is_sealed else tensors_in([each.operands for each in switches.found]):
            self._follow(operand, own, begin)
        return Probe(point, switches.found, as_array(out), [*map(edge_of, own[1:]), *self.captured])

    def capture_switches(self) -> None:
        """Capture what the function only compares with, so that backward gets to ``check_continuous``."""
        if self._samples and not self._is_sealed:
            with contextlib.suppress(RuntimeError):  # it leaves the graph of its state, which matters only at backward
                self._probe(self._samples[0][0])

    def check_continuous(self, remedy: str, ends: Sequence[Sequence[Any]] = ()) -> None:
        """For a function of one number, or of a time and a state. ``ends`` are more points to try."""
        probes = [self._probe(point) for point in (*ends, *[point for point, _ in self._samples])]
        if (where := unseen(find_jump, self._probe, _slope_of_switch, probes)) is not None:
            raise RuntimeError(
                f"backward: the function given to {self.name} jumps at {where:.6g}, by a test of a tensor in the "
                f"graph, so the gradient would lack the term for moving the jump; {remedy}"
            )

    def seal(self) -> None:
        """The solve is over, and a gradient may be asked for later."""
        if not self._is_sealed:
            self._function, self._is_sealed = frozen(self._function, {}), True

    def check_unchanged(self) -> None:
        for point, value in self._samples:
            again = as_array(self(*[x.clone() if isinstance(x, Tensor) else x for x in point]))
            if again.shape != value.shape or not np.allclose(again, value, rtol=1e-12, atol=0, equal_nan=True):
                raise self._changed()

    def stand_ins(self) -> list[Tensor]:
        """A tensor for each captured node. Only its history and its shape matter."""
        return [with_history(create("zeros", node.kind, ()).expand(node.shape), node) for node in self.captured]

    def flat_size(self) -> int:
        return sum(math.prod(node.shape) * (1 + node.kind.is_complex) for node in self.captured)

    def flattened(self, parts: Gradients) -> Host:
        """Something like each captured tensor, as one real vector."""
        arrays = [np.zeros(0)]
        for node, part in zip(self.captured, parts):
            wide = complex if node.kind.is_complex else float
            arrays.append(
                (np.zeros(node.shape, wide) if part is None else to_host(part).astype(wide)).ravel().view(float)
            )
        return np.concatenate(arrays)

    def unflattened(self, vector: Host) -> Gradients:
        parts: Gradients = []
        for node in self.captured:
            count = math.prod(node.shape) * (1 + node.kind.is_complex)
            part, vector = np.array(vector[:count]).view(complex if node.kind.is_complex else float), vector[count:]
            parts.append(from_host(part.astype(node.kind.dtype).reshape(node.shape), node.kind.place))
        return parts
