"""Each pooling kernel as a program of its own, which the generator makes one or two launches of."""

from __future__ import annotations

import functools
from typing import Any

from ndtensor.backend import Window, WindowBackend
from ndtensor.backend._ir.builder import Builder
from ndtensor.backend._ir.formulas import ArrayLayout, Device
from ndtensor.backend._ir.views import View
from ndtensor_cupy._native.executable import Generated
from ndtensor_cupy._views import SINGLE, is_half


@functools.lru_cache(maxsize=256)
def _compiled(
    backend: WindowBackend, index: int, name: str, layouts: tuple[ArrayLayout, ...], options: tuple[Any, ...]
) -> tuple[Generated, list[View]]:
    builder, place, dtype = Builder(), Device(backend, index, False), layouts[0].dtype
    inputs, views = zip(*[layout.as_input(place) for layout in layouts])
    args = [builder.cast(x, SINGLE) if is_half(x.dtype) else x for x in map(builder.view, inputs, views)]
    out = builder.apply_for(args[0].dtype, name, *args, **dict(options))
    out = out if name == "max_pool_indices" else builder.cast(out, dtype)
    return Generated(builder.program(inputs, [out]), index), list(views)


def run(backend: WindowBackend, name: str, *operands: Window, **options: Any) -> Window:
    first, *rest = operands
    if first.dtype.kind == "c":  # the kernels that take these are linear
        parts = [run(backend, name, part, *rest, **options) for part in (backend.real(first), backend.imag(first))]
        out: Window = backend.run("astype", parts[0], dtype=first.dtype)
        backend.write(backend.imag(out), (...,), parts[1])
        return out
    layouts = tuple([ArrayLayout(x.dtype, x.shape, x.strides) for x in operands])
    settings = tuple([(key, tuple(value)) for key, value in options.items()])
    program, views = _compiled(backend, first.buffer.index, name, layouts, settings)
    found: list[Window] = program.run(
        [x.moved((), (), -view.offset * x.dtype.itemsize) if view.offset else x for x, view in zip(operands, views)]
    )
    return found[0]
