"""The standard's special cases where NumPy departs from them, on the small and the threaded path."""

from math import inf, nan

import numpy as np
import pytest

import ndtensor as xp
from tests.support import host


@pytest.mark.parametrize("shape", [(), (3,), (300_000,)])
@pytest.mark.parametrize(
    ("function", "operands", "want"),
    [
        (xp.floor_divide, (inf, 2.0), inf),
        (xp.floor_divide, (-inf, 2.0), -inf),
        (xp.floor_divide, (1.0, -inf), -0.0),
        (xp.floor_divide, (-1.0, inf), -0.0),
        (xp.floor_divide, (-7.0, 2.0), -4.0),
        (xp.pow, (-inf, 0.5), inf),
        (xp.pow, (-0.0, 0.5), 0.0),
        (xp.expm1, (complex(-0.0, 0),), 0j),
        (xp.expm1, (complex(inf, 0),), complex(inf, 0)),
        (xp.expm1, (complex(nan, 0),), complex(nan, 0)),
        (xp.tanh, (complex(inf, 2),), 1 + 0j),
        (xp.tanh, (complex(0, inf),), complex(0, nan)),
        (xp.sign, (complex(inf, nan),), complex(nan, nan)),
    ],
)
def test_special_case(function, operands, want, shape, device):
    for rest in (operands[1:], [xp.full(shape, value, device=device) for value in operands[1:]]):
        with np.errstate(invalid="ignore"):
            got = host(function(xp.full(shape, operands[0], device=device), *rest))
        assert {repr(value) for value in got.ravel()[[0, -1]].tolist()} == {repr(want)}
