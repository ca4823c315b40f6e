"""Tools for tests: comparing tensors, and checking a backend against the contract. They need no test framework."""

import sys as _sys

from ndtensor._core.naming import publish as _publish
from ndtensor.testing._close import assert_close
from ndtensor.testing._contract import BackendContract

__all__ = ["BackendContract", "assert_close"]

_publish(_sys.modules[__name__])
