"""The examples that call ``install``, each in a process of its own."""

from pathlib import Path

import matplotlib.image

from tests.support import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def lines_of(name, folder):
    printed = run_python(f"import runpy; runpy.run_path({str(EXAMPLES / f'{name}.py')!r}, run_name='__main__')", folder)
    assert matplotlib.image.imread(folder / f"{name}.png").std() > 0.05
    return [line.split() for line in printed.splitlines()]


def test_the_registration_finds_the_motion(tmp_path):
    rows = lines_of("image_registration", tmp_path)[1:-1]
    assert len(rows) == 4 and all(abs(float(row[-1]) - float(row[-2])) < 0.005 for row in rows)


def test_the_conductivity_is_recovered(tmp_path):
    assert float(lines_of("conductivity", tmp_path)[0][-1]) < 0.15
