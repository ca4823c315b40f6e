"""A formula of ``Backend.fused`` as a program, for inputs of given layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend._contract import Array, Backend
from ndtensor.backend._formulas import Output
from ndtensor.backend._ir.builder import Builder, new_input
from ndtensor.backend._ir.hosts import input_from_host
from ndtensor.backend._ir.lowering import is_half
from ndtensor.backend._ir.nodes import DType, Node, Place, Type
from ndtensor.backend._ir.views import View, strided, whole

_SINGLE = np.dtype(np.float32)


class Device:
    """A ``Place``, for a backend that builds a program by itself."""

    def __init__(self, backend: Backend, index: int | None, is_cpu: bool) -> None:
        self.backend, self.index, self.is_cpu = backend, index, is_cpu


class ArrayLayout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    def as_input(self, place: Place) -> tuple[Node, View]:
        """The vector of the memory that the array spans, and the array as a view of it."""
        view = strided(self.shape, [step // self.dtype.itemsize for step in self.strides])
        low, high = view.span()
        return new_input(Type((high - low,), self.dtype, place)), view.moved(-low)


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class CompiledFormula:
    """The loops take the axes in ``order``, and each output is laid out in memory in its own of ``orders``."""

    def __init__(
        self,
        place: Place,
        steps: Sequence[tuple[Any, ...]],
        outputs: Sequence[Output],
        layouts: Sequence[tuple[DType, tuple[int, ...], tuple[int, ...]] | None],
        order: Sequence[int],
        orders: Sequence[Sequence[int]],
    ) -> None:
        builder, self._backend = Builder(), place.backend
        self._permute = place.backend.kernel("permute_dims", _SINGLE)
        shape = np.broadcast_shapes(*[layout[1] for layout in layouts if layout])
        arrays: dict[int, tuple[Node, View]] = {}
        for at, layout in enumerate(layouts):
            if layout:
                memory, view = ArrayLayout(*layout).as_input(place)
                arrays[at] = memory, view.broadcast(shape).permuted(order)
        values = {at: builder.view(*pair) for at, pair in arrays.items()}
        scalars: dict[tuple[int, DType], Node] = {}
        for at, (name, work, operands, result, exponent) in enumerate(steps, len(layouts)):
            widens = is_half(work) and name not in ("astype", "nextafter", "where")  # its scalars are not rounded
            dtype = _SINGLE if widens and result.kind != "b" else work
            args: list[Any] = [
                builder.cast(values[x], dtype if values[x].dtype == work else values[x].dtype)
                if x in values
                else scalars.setdefault((x, dtype), input_from_host(Type((), dtype, place)))
                for x in operands
            ]
            args[-1] = args[-1] if exponent is None else exponent
            found = builder.apply(name, *args, **{"dtype": result} if name == "astype" else {})
            values[at] = builder.broadcast(builder.cast(found, result), tuple([shape[axis] for axis in order]))
        results, writes = [], []
        for each, own in zip(outputs, orders):
            x = values[each.value]
            if each.reduction is not None:
                x = builder.apply(each.reduction, x, axis=tuple(map(order.index, each.axis)), keepdims=True)
            if each.into is None:
                results.append(builder.view(x, whole(x.shape).permuted(list(map(order.index, own)))))
            else:
                writes.append((*arrays[each.into], x))
        for write in writes:
            builder.assign(*write)
        inputs = [*[x for x, _ in arrays.values()], *scalars.values()]
        self.executable: Any = place.backend._compile(builder.program(inputs, results))
        self._arrays = [(at, view.offset) for at, (_, view) in arrays.items()]
        self._scalars, self._outputs = list(scalars), list(zip(outputs, map(_inverse, orders)))

    def __call__(self, inputs: Sequence[Any], events: set[str] | None) -> list[Array]:
        backend = self._backend
        arrays = [
            backend.strided(x, x.dtype, (1,), (0,), backend.offset(x, x) - below * x.dtype.itemsize) if below else x
            for at, below in self._arrays
            for x in [inputs[at]]
        ]
        found = iter(
            self.executable.run([*arrays, *[np.asarray(inputs[at], dtype) for at, dtype in self._scalars]], events)
        )
        results = []
        for each, back in self._outputs:
            out = self._permute(next(found), back) if each.into is None else inputs[each.into]
            if each.reduction and not each.keepdims:
                out = backend.index(out, (*[0 if axis in each.axis else slice(None) for axis in range(out.ndim)], ...))
            results.append(out)
        return results
