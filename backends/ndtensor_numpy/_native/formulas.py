"""The native code for a formula of ``Backend.fused``, on inputs of given layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Array, Backend, Output
from ndtensor.backend._ir.builder import Builder, new_input
from ndtensor.backend._ir.nodes import DType, Node, Type
from ndtensor.backend._ir.views import View, strided, whole
from ndtensor_numpy import _views
from ndtensor_numpy._half import is_half
from ndtensor_numpy._native.executable import Native

_SINGLE = np.dtype(np.float32)


class _Host:
    index: int | None = None
    is_cpu = True

    def __init__(self, backend: Backend) -> None:
        self.backend = backend


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class CompiledFormula:
    """The loops take the axes in ``order``, and each output is laid out in memory in its own of ``orders``."""

    def __init__(
        self,
        backend: Backend,
        steps: Sequence[tuple[Any, ...]],
        outputs: Sequence[Output],
        layouts: Sequence[tuple[DType, tuple[int, ...], tuple[int, ...]] | None],
        order: Sequence[int],
        orders: Sequence[Sequence[int]],
    ) -> None:
        builder, place = Builder(), _Host(backend)
        shape = np.broadcast_shapes(*[layout[1] for layout in layouts if layout])
        arrays: dict[int, tuple[Node, View]] = {}
        for at, (dtype, lengths, strides) in [(at, layout) for at, layout in enumerate(layouts) if layout]:
            view = strided(lengths, [step // dtype.itemsize for step in strides])
            low, high = view.span()
            arrays[at] = new_input(Type((high - low,), dtype, place)), view.moved(-low).broadcast(shape).permuted(order)
        values = {at: builder.view(*pair) for at, pair in arrays.items()}
        scalars: dict[tuple[int, DType], Node] = {}
        for at, (name, work, operands, result, exponent) in enumerate(steps, len(layouts)):
            widens = is_half(work) and name not in ("astype", "nextafter", "where")  # its scalars are not rounded
            dtype = _SINGLE if widens and result.kind != "b" else work
            args: list[Any] = [
                builder.cast(values[x], dtype if values[x].dtype == work else values[x].dtype)
                if x in values
                else scalars.setdefault((x, dtype), new_input(Type((), dtype, place)))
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
        self.executable = Native(builder.program([*[x for x, _ in arrays.values()], *scalars.values()], results))
        self._arrays = [(at, view.offset) for at, (_, view) in arrays.items()]
        self._scalars, self._outputs = list(scalars), list(zip(outputs, map(_inverse, orders)))

    def __call__(self, inputs: Sequence[Any], events: set[str] | None) -> list[Array]:
        arrays = [
            _views.strided(x, x.dtype, (1,), (0,), 0) if offset else x
            for at, offset in self._arrays
            for x in [inputs[at]]
        ]
        found = iter(
            self.executable.run([*arrays, *[np.asarray(inputs[at], dtype) for at, dtype in self._scalars]], events)
        )
        results = []
        for each, back in self._outputs:
            out = next(found).transpose(back) if each.into is None else inputs[each.into]
            results.append(out.squeeze(each.axis) if each.reduction and not each.keepdims else out)
        return results
