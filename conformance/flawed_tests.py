"""A pytest plugin for the one test of the official suite that contradicts the standard.

``test_can_cast`` expects ``True`` if ``promotion_table.get((from_, other)) == to`` for some ``other``. For a pair that
does not promote, ``get`` gives ``None``, and NumPy's ``dtype("float64") == None`` is true. So where dtypes are NumPy's,
the test expects every dtype to cast to float64, the complex ones too. The standard's table promotes complex64 with
float64 to complex128, so that answer must be ``False``. Only runs that draw such a pair fail.
"""

import pytest


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.name == "test_can_cast":
            item.add_marker(pytest.mark.xfail(reason="expects complex to cast to float64", raises=AssertionError))
