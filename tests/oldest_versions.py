"""Prints pip constraints that hold every dependency to the oldest version that pyproject.toml allows.

pip refuses them if one floor lifts another, so a test run under them tries each floor itself.
"""

import re
import tomllib
from pathlib import Path


def constraints():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = set()
    for requirements in [project["dependencies"], *project["optional-dependencies"].values()]:
        for requirement in requirements:
            if found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
                pins.add("{}=={}".format(*found.groups()))
            elif not requirement.startswith("ndtensor["):
                raise ValueError(f"{requirement!r} in pyproject.toml needs a floor, written as name>=version")
    return sorted(pins)


if __name__ == "__main__":
    print(*constraints(), sep="\n")
