"""One row of the op table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

B = "B"
"""In a shape, the batch axis: its rows are independent, and it is also tried with length 0."""


@dataclass(frozen=True)
class Case:
    """``call(xp, *arrays)`` runs on ndtensor, NumPy and PyTorch, and gives an array or a tuple of them."""

    op: str
    call: Callable
    shapes: tuple
    label: str = ""
    between: tuple = (-2.0, 2.0)  # the range of the inputs
    complex: bool = True  # whether it also takes complex input
    rows: bool = True  # whether row 0 of each result depends on row 0 of the batch alone
    narrow: bool = True  # whether it is still well posed in 16 and 32 bits
    torch: bool = True  # whether PyTorch has this call, with this derivative

    def __str__(self):
        return f"{self.op}-{self.label}" if self.label else self.op

    def inputs(self, batch, is_complex, rng):
        shapes = [tuple(batch if length == B else length for length in shape) for shape in self.shapes]
        arrays = [np.asarray(rng.uniform(*self.between, shape)) for shape in shapes]
        return [np.asarray(x + 1j * rng.uniform(0.2, 0.9, x.shape)) for x in arrays] if is_complex else arrays

    def results(self, xp, arrays):
        out = self.call(xp, *arrays)
        return list(out) if isinstance(out, tuple | list) else [out]


def plain(op, *shapes, label="", options=None, **traits):
    """The case that calls ``xp.<op>`` on its inputs."""

    def call(xp, *arrays):
        function = xp
        for name in op.split("."):
            function = getattr(function, name)
        return function(*arrays, **(options or {}))

    label = label or ",".join(f"{key}={value}" for key, value in (options or {}).items())
    return Case(op, call, shapes, label, **traits)
