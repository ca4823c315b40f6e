"""Debugging tools: anomaly detection, and export of a graph to Graphviz."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Mapping

from ndtensor._core.autograd.engine import ancestry, nan_advice
from ndtensor._core.autograd.graph import Joint, Leaf, Node, edge_of, observers
from ndtensor._core.tensor import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FRAMES_SHOWN = 8
_LONGEST_LINE = 200  # Graphviz refuses a string of over 16 KiB


def _note_origin(node: Node, out: Tensor) -> None:
    import traceback  # slow to import

    outside = (
        each for each in traceback.walk_stack(sys._getframe()) if not each[0].f_code.co_filename.startswith(_PACKAGE)
    )
    frames = traceback.StackSummary.extract(itertools.islice(outside, _FRAMES_SHOWN))
    frames.reverse()
    node.hooked().origin = f"Its forward call was (most recent last):\n{''.join(frames.format()).rstrip()}"


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Make backward raise at the first NaN gradient, and name the forward line if that ran in this block."""
    token = observers.set((*observers.get(), _note_origin))
    advice = nan_advice.set("Run the forward pass inside detect_anomaly() too, to see the line that made it.")
    try:
        yield
    finally:
        nan_advice.reset(advice)
        observers.reset(token)


def _quoted(*lines: str) -> str:
    """A DOT label that shows the text as it is."""
    cut = (line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines if line)
    shown = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in cut)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(y: Tensor, /, names: Mapping[str, Tensor] | None = None) -> str:
    """The graph behind ``y`` in Graphviz's DOT language, with shapes and dtypes. ``names`` labels tensors."""
    root = edge_of(y) if isinstance(y, Tensor) else None
    if root is None:
        raise ValueError("to_dot: needs a tensor that requires grad; any other has no graph")
    labels: dict[Node | None, list[str]] = {}
    for name, x in (names or {}).items():
        if not isinstance(x, Tensor):
            raise TypeError(f"to_dot: names must map text to tensors, but {name!r} is a {type(x).__name__}")
        labels.setdefault(edge_of(x), []).append(str(name))
    numbers = {node: at for at, node in enumerate(ancestry([root]))}
    lines = ["digraph ndtensor {", '  node [shape=box, style=filled, fillcolor=white, fontname="monospace"];']
    for node, at in numbers.items():
        value = "" if isinstance(node, Joint) else f"{node.shape} {node.kind.dtype}"
        fill = ", fillcolor=lightblue" if isinstance(node, Leaf) else ", fillcolor=palegreen" if node is root else ""
        lines.append(f"  n{at} [label={_quoted(', '.join(labels.get(node, ())), node.name(), value)}{fill}];")
        lines += [f"  n{numbers[edge]} -> n{at};" for edge in node.edges if edge is not None]
    return "\n".join([*lines, "}"]) + "\n"
