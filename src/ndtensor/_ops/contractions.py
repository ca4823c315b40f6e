"""Where the pickles of release 0.1 look for these classes."""

from ndtensor._ops.linalg.results import LstsqResult as LstsqResult
