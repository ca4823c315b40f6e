"""A pytest plugin for whole runs of the official suite: a failing test is reported without being shrunk."""

import pytest
from hypothesis import Phase, settings


@pytest.hookimpl(trylast=True)
def pytest_configure() -> None:
    settings.register_profile("whole-run", settings(), phases=[Phase.explicit, Phase.generate], database=None)
    settings.load_profile("whole-run")
