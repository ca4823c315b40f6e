"""The site: its reference is complete, its build is strict, and it needs no other host."""

import html
import importlib.util
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import ndtensor as xp
from tests.support import run_python
from tests.surface import listing

ROOT = Path(__file__).parents[1]
TOOLS = ROOT / "docs" / "_site"
reference = SimpleNamespace(**runpy.run_path(str(TOOLS / "reference.py")))

DOCSTRING = """A <script>alert(1)</script> with *args, x_ and |y|, `one` [1]_ &amp; a \\ and ``a<b``s.

.. raw:: html

1. :ref:`nothing`
"""


@pytest.fixture(scope="module")
def pages():
    return reference.Reference().pages()


def described(pages):
    """The path of each entry."""
    found, module, owner = set(), None, None
    for text in pages.values():
        for indent, kind, name in re.findall(r"^( *)\.\. py:(\w+):: ([\w.]+)", text, re.MULTILINE):
            if kind.endswith("module"):
                module = name
            elif indent:
                found.add(f"{owner}.{name}")
            else:
                found.add(owner := f"{module}.{name}")
    return found


@pytest.mark.parametrize("part", ["ndtensor", "torch"])
def test_every_public_name_is_in_the_reference(part, pages):
    """Left out are special methods, the classes behind entry points, and members of objects whose class has no name."""
    paths, entries = described(pages), dict(listing.entries(part))
    pageless = {module.__name__ for module in listing.modules(part)} - set(pages)
    shown = {id(thing) for path, thing in entries.items() if path in paths}

    def is_covered(path, thing):
        owner, _, name = path.rpartition(".")
        if owner in pageless:
            return owner in listing.PLUGINS or id(thing) in shown
        return path in paths or owner in listing.RETURNED or (name.startswith("__") and owner not in pages)

    assert len(entries) > 1000
    assert [path for path, thing in entries.items() if not is_covered(path, thing)] == []


def test_the_reference_shows_no_internal_path(pages):
    assert (
        re.findall(r"ndtensor[\w.]*\._(?!_)\w+|\b_(?:ops|core|methods)\.", "".join(pages.values()).replace("\\", ""))
        == []
    )


def test_every_function_of_the_top_level_has_a_family():
    others = reference.families(reference.public(xp))[reference.OTHERS]
    assert [name for name, member in others.items() if callable(member)] == []


def test_the_changelog_starts_with_this_version():
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"), re.MULTILINE)[1] == xp.__version__


def test_the_readme_links_to_every_page():
    links = set(re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert links == {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.skipif(not importlib.util.find_spec("sphinx"), reason="needs the docs extra")
def test_a_small_site(tmp_path):
    """Broken links fail the build, a docstring stays text, and all that a page loads is its own."""
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    (source / "index.md").write_text("# Start\n\n[a](absent.md) [b](other.md#absent) [c](other.md#other) [d](#gone)\n")
    (source / "other.md").write_text("---\norphan: true\n---\n# Other\n")
    (source / "entry.rst").write_text(f":orphan:\n\nEntry\n=====\n\n{reference.prose(DOCSTRING)}\n")
    code = f"import sys, build; sys.stderr = sys.stdout; print(build.build({str(source)!r}, {str(site)!r}))"
    *warnings, status = run_python(code, cwd=TOOLS).splitlines()
    assert status == "1"
    assert len(warnings) == 3 and all("myst.xref_missing" in warning for warning in warnings)

    page = (site / "entry.html").read_text(encoding="utf-8")
    article = re.search("</h1>(.*)</article>", page, re.DOTALL)[1]
    assert html.unescape(re.sub("<[^>]*>", "", article)).split() == DOCSTRING.replace("``", "").split()

    loaded = re.findall(r'<(?:script|link|img)\b[^>]*(?:src|href)="([^"?]+)', page)
    assert loaded and [path for path in loaded if not (site / path).is_file()] == []
    styles = "".join(path.read_text(encoding="utf-8") for path in site.rglob("*.css"))
    assert not re.search(r"""(url\(|@import )["']?(https?:)?//""", styles)
