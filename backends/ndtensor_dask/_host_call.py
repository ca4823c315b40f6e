"""A NumPy function, chunk by chunk over its batch axes."""

from __future__ import annotations

from ndtensor.backend import HostCall
from ndtensor_dask._blockwise import axis_labels, blockwise, part, trailing
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import BlockOp


def host_call(*operands: Grid, call: HostCall) -> Grid | tuple[Grid, ...]:
    cores = [axis_labels(f"core {at}", count) for at, count in enumerate(call.cores)]
    labelled = [(x, [*trailing(x.ndim - len(core)), *core]) for x, core in zip(operands, cores)]
    batch, whole = trailing(len(call.batch_shape(*operands))), [label for core in cores for label in core]
    together = blockwise(BlockOp("host_call", call.__call__), call.results[0][1], batch, *labelled, whole=whole)
    results = tuple([part(together, at, dtype, core) for at, (core, dtype) in enumerate(call.results)])
    return results if len(results) > 1 else results[0]
