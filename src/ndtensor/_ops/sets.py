"""Where the pickles of release 0.1 look for these classes."""

from ndtensor._ops.sorting.sets import UniqueAllResult as UniqueAllResult
from ndtensor._ops.sorting.sets import UniqueCountsResult as UniqueCountsResult
from ndtensor._ops.sorting.sets import UniqueInverseResult as UniqueInverseResult
