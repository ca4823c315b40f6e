"""Where the pickles of release 0.1 look for these classes."""

from ndtensor._methods.statistics import Histogram as Histogram
from ndtensor._methods.statistics import MinAndMax as MinAndMax
