"""One launch that applies a formula in place to many groups of arrays, such as all the parameters of an optimizer."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Formula, Output, Window
from ndtensor.backend._ir.nodes import DType
from ndtensor_cupy._native.elementwise import cast, expression, type_name
from ndtensor_cupy._native.kernel import MOST_WORDS, THREADS, Code, Launcher, as_word
from ndtensor_cupy._views import address

_PACK = 4
_SHARE = 4 * _PACK * THREADS
"""The elements for one block."""


@functools.lru_cache(maxsize=256)
def _launcher(steps: tuple[Any, ...], outputs: tuple[Output, ...], dtypes: tuple[DType, ...], scalars: int) -> Launcher:
    """The words are the scalars, and then for each group the block after its last, its size and its addresses."""
    code, width, work = Code(is_wide=True), len(dtypes) + 2, steps[-1][1]
    code.add(f"int row = {scalars}; I before = 0;")
    code.add(f"while (blockIdx.x >= a.slots[row]) {{ before = a.slots[row]; row += {width}; }}")
    code.add(f"I begin = (blockIdx.x - before) * {_SHARE}, end = least<I>(begin + {_SHARE}, a.slots[row + 1]);")
    with code.block(f"for (I at = begin + threadIdx.x * {_PACK}; at < end; at += {THREADS * _PACK})"):
        code.add(f"int count = least<I>({_PACK}, end - at);")
        pointers = [code.let("auto", f"({type_name(x)}*)a.slots[row + {at}] + at") for at, x in enumerate(dtypes, 2)]
        packs = [code.let("auto", f"load<{_PACK}>({pointer}, count)") for pointer in pointers]
        values = [f"{pack}.at[k]" for pack in packs] + [
            f"bits<{type_name(work)}>(a.slots[{at}])" for at in range(scalars)
        ]
        code.add("#pragma unroll")
        with code.block(f"for (int k = 0; k < {_PACK}; k++)"):
            for name, dtype, operands, result in steps:
                given = [values[at] for at in operands]
                text = cast(given[0], dtype, result) if name == "astype" else expression(name, dtype, *given)
                values.append(code.let(type_name(result), text))
            code.lines += [f"{values[each.into or 0]} = {values[each.value]};" for each in outputs]
        code.lines += [f"store({pointers[each.into or 0]}, {packs[each.into or 0]}, count);" for each in outputs]
    return code.launcher(MOST_WORDS)


def run(formula: Formula, groups: Sequence[Sequence[Window]], scalars: Sequence[float]) -> None:
    """The arrays of a group must be dense, with their elements in one order."""
    steps, dtypes = tuple([step[:4] for step in formula.steps]), tuple([x.dtype for x in groups[0]])
    launch = _launcher(steps, formula.outputs, dtypes, len(scalars))
    head = [as_word(np.asarray(x, steps[-1][1])) for x in scalars]
    most = (MOST_WORDS - len(head)) // (len(dtypes) + 2)
    for first in range(0, len(groups), most):
        words, blocks = head.copy(), 0
        for arrays in groups[first : first + most]:
            blocks += -(-arrays[0].size // _SHARE)
            words += [blocks, arrays[0].size, *[address(x) for x in arrays]]
        launch(blocks, words + [0] * (MOST_WORDS - len(words)))
