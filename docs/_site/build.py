"""Builds the manual and the API reference into build/site. A broken link or anchor, or a page left out, fails."""

import gc
import shutil
import sys
import tempfile
from pathlib import Path

from reference import Reference
from sphinx.cmd.build import main

HERE = Path(__file__).resolve().parent
DOCS, ROOT = HERE.parent, HERE.parents[1]
SITE = ROOT / "build" / "site"

# The pages under each page. They are kept here, and not in the pages, so that those stay plain Markdown for GitHub.
NAVIGATION = {
    "index": [
        "Start <self>",
        "Tensors and views <tensors>",
        "autograd",
        "Mapping <vmap>",
        "Compiling <jit>",
        "Fusing <fuse>",
        "devices",
        "dask",
        "files",
        "torch",
        "scipy",
        "libraries",
        "performance",
        "conformance",
        "Backends <backends>",
        "architecture",
        "reference/index",
        "changelog",
    ],
    "torch": ["nn", "training", "Every name <torch-names>"],
    "backends": ["Every kernel <kernels>"],
    "libraries": ["What works <library-support>"],
}


def gather(source):
    shutil.copytree(DOCS, source, ignore=shutil.ignore_patterns(HERE.name))
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    (source / "changelog.md").write_text(changelog.replace("](docs/", "]("), encoding="utf-8")
    for page, below in NAVIGATION.items():
        with (source / f"{page}.md").open("a", encoding="utf-8") as file:
            print("", "```{toctree}", ":hidden:", "", *below, "```", sep="\n", file=file)
    (source / "reference").mkdir()
    for name, text in Reference().pages().items():
        (source / "reference" / f"{name}.rst").write_text(text, encoding="utf-8")


def build(source, site):
    """Sphinx's exit status."""
    with tempfile.TemporaryDirectory() as trees:
        return main(
            ["--quiet", "--nitpicky", "--fail-on-warning", "-c", str(HERE), "-d", trees, str(source), str(site)]
        )


if __name__ == "__main__":
    gc.set_threshold(100_000)  # Sphinx makes millions of nodes, and keeps them
    shutil.rmtree(SITE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        gather(Path(scratch, "docs"))
        status = build(Path(scratch, "docs"), SITE)
    if status == 0:
        print(f"Open {(SITE / 'index.html').as_uri()}")
    sys.exit(status)
