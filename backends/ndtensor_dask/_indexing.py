"""Keys that hold arrays, with NumPy's meaning."""

from __future__ import annotations

from ndtensor.backend import Key, Window, WindowBackend
from ndtensor_dask import _masks, _routing, _views
from ndtensor_dask._blockwise import common_shape
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid
from ndtensor_dask._layout import broadcast, inverse, reshape, transpose


def _axes_used(part: object) -> int:
    if isinstance(part, Window):
        return part.ndim if part.dtype.kind == "b" else 1
    return int(part is not None and part is not ...)


class AdvancedIndex:
    """A key in two steps: a window whose leading axes the arrays address, and those arrays."""

    def __init__(self, backend: WindowBackend, array: Window, key: Key) -> None:
        spare = array.ndim - sum(map(_axes_used, key))
        basic: list[object] = []
        leading: list[int] = []
        arrays: list[Grid] = []
        advanced: list[tuple[int, int]] = []  # where in the key, and after how many axes of the result
        axis = 0
        for at, part in enumerate(key):
            if isinstance(part, Window | int):
                advanced.append((at, axis))
            if isinstance(part, Window):
                grid, count = _views.read(part), _axes_used(part)
                basic += [slice(None) if count else None] * (count or 1)
                leading += range(axis, axis + (count or 1))
                arrays.append(grid if count else reshape(grid, (1,)))
                axis += count or 1
            else:
                basic.append(part)
                axis += spare if part is ... else not isinstance(part, int)
        view = backend.index(array, tuple(basic))
        self.window = backend.permute_dims(view, (*leading, *[at for at in range(view.ndim) if at not in leading]))
        self.rest = self.window.shape[len(leading) :]
        self.place = advanced[0][1] if advanced[-1][0] - advanced[0][0] < len(advanced) else 0
        self._check_masks(arrays)
        self.mask = arrays[0] if len(arrays) == 1 and arrays[0].dtype.kind == "b" and 0 not in arrays[0].shape else None
        if self.mask is None:
            self.indices = [each for x in arrays for each in (_masks.nonzero(x) if x.dtype.kind == "b" else [x])]

    def _check_masks(self, arrays: list[Grid]) -> None:
        axis = 0
        for x in arrays:
            count = x.ndim if x.dtype.kind == "b" else 1
            lengths = self.window.shape[axis : axis + count]
            if x.dtype.kind == "b" and any(own not in (0, length) for own, length in zip(x.shape, lengths)):
                raise IndexError(f"a boolean index of shape {x.shape} does not match axes of lengths {lengths}")
            axis += count

    def _order(self, ndim: int) -> Ints:
        """The axes of NumPy's result, in one whose ``ndim`` leading axes come from the arrays."""
        return (*range(ndim, ndim + self.place), *range(ndim), *range(ndim + self.place, ndim + len(self.rest)))

    def _lined_up(self, value: Grid, shape: Ints) -> Grid:
        full = (*self.rest[: self.place], *shape, *self.rest[self.place :])
        return transpose(broadcast(value, full), inverse(self._order(len(shape))))

    def read(self) -> Grid:
        x = _views.read(self.window)
        found = _routing.gather(x, self.indices) if self.mask is None else _masks.select(x, self.mask)
        return transpose(found, self._order(found.ndim - len(self.rest)))

    def write(self, value: Grid, accumulate: bool) -> None:
        x, mask, axis = _views.read(self.window), self.mask, self.place - len(self.rest) - 1
        if mask is None:
            try:
                shape = common_shape(*[index.shape for index in self.indices])
            except ValueError as error:
                raise IndexError(f"the indexing arrays do not match: {error}") from None
            new = _routing.scatter(x, self.indices, self._lined_up(value, shape), accumulate)
        elif value.ndim < -axis or value.shape[axis] == 1:
            new = _masks.fill(x, mask, reshape(self._lined_up(value, (1,)), self.rest), accumulate)
        else:
            new = _masks.place(x, mask, self._lined_up(value, (_masks.count(mask, x),)), accumulate)
        _views.assign(self.window, new)
