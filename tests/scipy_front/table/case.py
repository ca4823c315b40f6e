"""A call that is made both of SciPy and of ``ndtensor.scipy``."""

import itertools
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

RNG = np.random.default_rng(20)
CASES = []


class Constant:
    """An array that gets no gradient, and stays NumPy's."""

    def __init__(self, value):
        self.value = value


@dataclass
class Case:
    name: str
    function: Any  # of the package and the arrays; by default, the function that has the name
    arguments: tuple
    options: dict = field(default_factory=dict)
    rtol: float = 1e-9
    step: float = 1e-6
    slack: float = 1e-6  # for finite differences
    is_smooth: bool = True  # otherwise there is a kink, at which central differences still give the convention
    has_gradient: bool = True
    is_solver: bool = False

    def __str__(self):
        shown = [f"{key}={x}" for key, x in self.options.items() if isinstance(x, str | int | float | None)]
        return "-".join([self.name, *shown])[:90]

    def _mapped(self, function):
        def walk(x):
            if isinstance(x, Constant):
                return x.value
            if isinstance(x, np.ndarray) and x.dtype.kind in "fc":
                return function(x)
            return type(x)(map(walk, x)) if type(x) in (tuple, list) else x

        return walk(self.arguments), {key: walk(x) for key, x in self.options.items()}

    def inputs(self):
        found = []
        self._mapped(found.append)
        return found

    def __call__(self, package, inputs):
        """The results, as a flat list."""
        source = iter(inputs)
        args, options = self._mapped(lambda _: next(source))
        if self.function:
            return flattened(self.function(package, *args, **options))
        return flattened(operator.attrgetter(self.name)(package)(*args, **options))


def flattened(x):
    return [leaf for each in x for leaf in flattened(each)] if isinstance(x, tuple | list) else [x]


def case(name, *arguments, f=None, each=None, **options):
    """One case, or one for each combination of the values in ``each``."""
    traits = {key: options.pop(f"_{key}") for key in Case.__dataclass_fields__ if f"_{key}" in options}
    for values in itertools.product(*(each or {}).values()):
        CASES.append(Case(name, f, arguments, options | dict(zip(each or {}, values)), **traits))


def normal(*shape):
    return np.asarray(RNG.normal(size=shape))


def between(low, high, *shape):
    return np.asarray(RNG.uniform(low, high, shape))


def complex_normal(*shape):
    return normal(*shape) + 1j * normal(*shape)


def positive_definite(n, *batch):
    x = normal(*batch, n, n)
    return x @ x.mT + np.eye(n)


def a(*values):
    return np.array(values[0] if len(values) == 1 else values, dtype=float)
