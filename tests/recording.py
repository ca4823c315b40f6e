"""A mode that records kernels, and the replay of its list on NumPy arrays."""

from typing import NamedTuple

import numpy as np

from ndtensor import Tensor
from ndtensor._core.dispatch.modes import Mode
from ndtensor.backend import get_backend
from ndtensor.backend._ir.interpreter import Interpreter
from ndtensor.backend._kernels import KernelClass


class Ref(NamedTuple):
    """An input or a result, by its number."""

    number: int


def substituted(function, argument):
    if type(argument) in (list, tuple):
        return type(argument)(substituted(function, item) for item in argument)
    if type(argument) is dict:
        return {name: substituted(function, item) for name, item in argument.items()}
    return function(argument)


class Recorder(Mode):
    """Fails on an array that is neither one of ``inputs`` nor a recorded result, since its kernel went unseen."""

    def __init__(self, *inputs):
        self.arrays, self.numbers, self.steps, self.reads = [], {}, [], []
        for x in inputs:
            self.define(x)

    def define(self, x):
        if x is None:
            return None
        self.numbers[id(x._data)] = len(self.arrays)
        self.arrays.append(x._data)  # so that its id is not used again
        return Ref(len(self.arrays) - 1)

    def ref(self, x):
        if isinstance(x, Tensor):
            if id(x._data) not in self.numbers and x._storage is not None and x._storage.exposed:
                return x._data.copy()  # a NumPy array that the program has wrapped
            assert id(x._data) in self.numbers, f"no recorded kernel made this {x.dtype} {x.shape}"
            return Ref(self.numbers[id(x._data)])
        return x.copy() if isinstance(x, np.ndarray) else x

    def apply(self, call):
        arguments = substituted(self.ref, (call.operands, call.options))
        result = call.run()
        self.steps.append((call.kernel, call.kind.dtype, *arguments, substituted(self.define, result)))
        return result

    def on_read(self, x, reason):
        self.reads.append((x, reason))

    @property
    def names(self):
        return [kernel.name for kernel, *_ in self.steps]

    def replay(self, inputs, outputs):
        """The values of the recorded tensors ``outputs``, from NumPy arrays in place of the inputs."""
        values, backend = dict(enumerate(inputs)), get_backend("cpu")

        def value(x):
            return values[x.number] if type(x) is Ref else x.copy() if isinstance(x, np.ndarray) else x

        for kernel, dtype, operands, options, result in self.steps:
            function = (
                np.array
                if kernel.kind in (KernelClass.TRANSFER, KernelClass.FUSED)
                else kernel.bind(backend, dtype, None)
            )
            if kernel.name == "rechunk":
                function, operands, options = np.array, operands[:1], {}
            if kernel.name == "program":
                run = Interpreter(options["program"])
                function, options = lambda *arrays, run=run: run(arrays), {}
            with np.errstate(all="ignore"):
                found = function(*substituted(value, operands), **substituted(value, options))
            if result is not None:
                pairs = [(result, found)] if type(result) is Ref else zip(result, found, strict=True)
                values |= {ref.number: array for ref, array in pairs}
        return [value(self.ref(x)) for x in outputs]
