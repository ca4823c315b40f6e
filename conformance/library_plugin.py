"""A pytest plugin that hands another library's test suite ndtensor in place of its own list of namespaces.

It keeps only the tests that then take ndtensor, and writes their outcomes to a file. It leans on private names of
SciPy 1.17, scikit-learn 1.9 and array-api-extra 0.11. For SciPy's tests with NumPy's arrays, it only calls install().
"""

import importlib
import json
from pathlib import Path

import pytest

import ndtensor.scipy

NAME = "ndtensor"


class ExtraBackend:
    """What array-api-extra's fixtures ask of a member of its enumeration of backends."""

    modname = value = NAME

    def like(self, *others):
        return False


class Outcomes:
    def __init__(self, path):
        self.path, self.outcomes = path, {}

    def pytest_runtest_logreport(self, report):
        if (report.when == "call" or not report.passed) and self.outcomes.get(report.nodeid) != "failed":
            self.outcomes[report.nodeid] = report.outcome

    def pytest_sessionfinish(self):
        Path(self.path).write_text(json.dumps(self.outcomes), encoding="utf-8")


class Suite:
    def __init__(self, library):
        self.library = library
        if library == "scipy":
            importlib.import_module("scipy.conftest").xp_known_backends.add(NAME)  # NumPy-only marks then skip it
        elif library == "sklearn":  # before the test modules import these two by name
            helpers = importlib.import_module("sklearn.utils._array_api")
            combinations = [(NAME, None, "float64"), (NAME, None, "float32")]
            helpers.yield_namespace_device_dtype_combinations = lambda include_numpy_namespaces=True: iter(combinations)
            helpers.yield_namespaces = lambda include_numpy_namespaces=True: iter([NAME])

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc):
        name, value = ("xp", ndtensor) if self.library == "scipy" else ("library", ExtraBackend())
        for fixture in metafunc._arg2fixturedefs.get(name, ()):
            if self.library != "sklearn" and fixture.params is not None:
                fixture.params = [pytest.param(value, id=NAME)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef, request):
        """SciPy's fixture adds a list to ``devices()``, which the standard says is a tuple."""
        if self.library == "scipy" and fixturedef.argname == "devices":
            fixturedef.func = lambda xp: [*xp.__array_namespace_info__().devices(), None]

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if hasattr(item, "callspec") and NAME in item.callspec.id]


def pytest_addoption(parser):
    parser.addoption("--library")
    parser.addoption("--outcomes")


def pytest_configure(config):
    config.pluginmanager.register(Outcomes(config.getoption("--outcomes")))
    if (library := config.getoption("--library")) in ("installed", "modules"):
        ndtensor.scipy.install()
    else:
        config.pluginmanager.register(Suite(library))
