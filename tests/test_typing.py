"""What a type checker tells users about their own programs."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
from typing import assert_type

import ndtensor as xp
from ndtensor import Tensor

x = xp.zeros((2, 3))
x[0] = [1, 2, 3]
assert_type((1 + x, x == x, x.sum(dim=0), x.float().add_(1).T), tuple[Tensor, Tensor, Tensor, Tensor])
assert_type((x.size(0), x.stride(0), x.size().numel()), tuple[int, int, int])
assert_type((x.max(), x.max(axis=0), x.min(x), x.min(dim=0).values), tuple[Tensor, Tensor, Tensor, Tensor])
assert_type((x.type(), x.type(xp.int8)), tuple[str, Tensor])
x.sum(dims=0)  # type: ignore[call-arg]
x + "1"  # type: ignore[arg-type]
"""


def test_a_users_program_passes_strict_mypy(monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    options = ["--strict", "--config-file=", "--follow-imports=silent", "--cache-dir", os.devnull]
    report, errors, status = api.run([*options, "-c", PROGRAM])
    assert status == 0, report + errors
