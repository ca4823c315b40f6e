"""The package as a whole: its import, its documentation and its demo."""

import doctest
import re
from pathlib import Path

import pytest

from tests.support import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def promised_output(code):
    return "\n".join(re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE))


def test_importing_and_computing_load_no_heavy_package():
    code = """
        import sys, ndtensor as xp
        xp.sum(xp.ones(2, requires_grad=True) * 2).backward()
        print(sorted({"dask", "cupy", "scipy", "ml_dtypes", "torch"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_documented_sessions(page):
    session = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session).failed == 0


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_documented_programs(code):
    assert run_python(code) == promised_output(code)


def test_the_demo_lowers_the_validation_error():
    printed = run_python("import runpy; runpy.run_path('examples/ridge_penalties.py', run_name='__main__')", cwd=ROOT)
    before, after = map(float, re.search(r"validation +(\d+) +(\d+)", printed).groups())
    assert after < 0.8 * before
