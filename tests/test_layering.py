"""The methods and PyTorch's spellings are adapters: ops and their derivative rules are declared in ``_ops``."""

import ast
from pathlib import Path

import pytest

import ndtensor

PACKAGE = Path(ndtensor.__file__).parent
DECLARATIONS = {"Composite", "Op", "Rule", "elementwise", "moves", "selects"}


def declarations(folder):
    """The places under a folder that call or subclass something that declares an op or a rule."""
    for path in sorted((PACKAGE / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for used in [node.func] if isinstance(node, ast.Call) else getattr(node, "bases", []):
                if getattr(used, "id", getattr(used, "attr", None)) in DECLARATIONS:
                    yield f"{path.relative_to(PACKAGE)}:{node.lineno}"


@pytest.mark.parametrize("folder", ["_methods", "torch"])
def test_adapters_declare_no_op_or_rule(folder):
    assert not list(declarations(folder))


def test_the_search_finds_declarations():
    assert any(declarations("_ops/nn"))
