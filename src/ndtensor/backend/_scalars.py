"""Python scalars as operands, with the meaning that they have on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend._contract import Array, Backend, Kernel
from ndtensor.backend._kernels import COMPARISONS

_SCALARS = frozenset({bool, int, float, complex})


def with_scalars(backend: Backend, name: str, dtype: np.dtype[Any], kernel: Kernel) -> Kernel:
    """``kernel``, which now gets NumPy scalars of ``dtype`` in place of Python's.

    An integer that does not fit raises ``OverflowError``, except in a comparison, which has an answer anyway.
    """

    def converting(*operands: Any, **options: Any) -> Array:
        if _SCALARS.isdisjoint(map(type, operands)):
            return kernel(*operands, **options)
        try:
            typed = [np.asarray(x, dtype)[()] if type(x) in _SCALARS else x for x in operands]
        except OverflowError:
            if name not in COMPARISONS or dtype.kind not in "iu":
                raise
            answer = getattr(np, name)(*[x if type(x) in _SCALARS else dtype.type(0) for x in operands])
            array = next(x for x in operands if type(x) not in _SCALARS)
            return backend.kernel("equal" if answer else "not_equal", dtype)(array, array)
        return kernel(*typed, **options)

    return converting
