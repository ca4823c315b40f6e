"""Tools for tests: comparing tensors, and checking a backend against the contract. They need no test framework."""

from ndtensor.testing._close import assert_close
from ndtensor.testing._contract import BackendContract

__all__ = ["BackendContract", "assert_close"]

assert_close.__module__ = __name__
