"""A lint rule: only ``_core`` touches a backend's arrays or calls its kernels, so that the modes see every kernel."""

import ast
import sys
from pathlib import Path

from ndtensor.backend._kernels import KERNELS

PACKAGE = Path(__file__).parents[1] / "src" / "ndtensor"
# The recorder and the replay work below the modes, and `testing` checks backends against their contract.
EXEMPT = ("_core/", "_transforms/batch/", "_transforms/record/", "_transforms/replay/", "backend/", "testing/")
ROUTES = {*KERNELS, "borrow", "create", "draw", "from_reader", "kernel", "to_host_all", "upload"}


def violations(source):
    """The line and the advice for each forbidden attribute."""
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Attribute):
            continue
        owner = getattr(node.value, "attr", None) or getattr(node.value, "id", None)
        if node.attr == "_data":
            yield node.lineno, "._data is private to _core; use shape, _core.dispatch.host or _core.memory.layout"
        elif node.attr == "kernels" or (owner == "backend" and node.attr in ROUTES):
            yield node.lineno, f".{node.attr} goes round the modes; declare an Op, or call _core.dispatch.apply"


def main():
    found = [
        f"{path}:{line}: {advice}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if not path.relative_to(PACKAGE).as_posix().startswith(EXEMPT)
        for line, advice in violations(path.read_text(encoding="utf-8"))
    ]
    return "\n".join(found) or 0


if __name__ == "__main__":
    sys.exit(main())
