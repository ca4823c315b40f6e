"""Einstein summation, as a series of batched matrix products."""

from __future__ import annotations

import collections
import math
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_tensor, as_tensors, cast_real
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import wide_tensors
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.reductions import standard
from ndtensor._ops.shape.views import diagonal, moveaxis, permute, reshape, squeeze

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_Label = str | int
"""A letter, or a negative number for an axis that ``...`` stands for, counted from the last of them."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[_Label]

    def permuted(self, labels: Sequence[_Label]) -> Tensor:
        order = tuple(map(self.labels.index, labels))
        return self.tensor if list(labels) == self.labels else permute(self.tensor, order)

    def lengths(self, labels: Sequence[_Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]


def _sublist_to_subscripts(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple):
        raise TypeError(f"einsum: give the subscripts first, or a list of axes after each operand; got {sublist!r}")
    numbers = [None if label is ... else checks.count("einsum", "a subscript", label) for label in sublist]
    if any(number and number >= len(_LETTERS) for number in numbers):
        raise ValueError(f"einsum: a subscript must be below {len(_LETTERS)}, got {sublist}")
    return "".join("..." if number is None else _LETTERS[number] for number in numbers)


def _split_at_ellipsis(text: str) -> tuple[list[_Label], bool, list[_Label]]:
    """The letters before ``...``, whether there is one, and the letters after it."""
    head, dots, tail = text.partition("...")
    if invalid := sorted(set(head + tail) - set(_LETTERS)):
        raise ValueError(f"einsum: subscripts are letters and at most one '...', but {text!r} holds {invalid[0]!r}")
    return list(head), bool(dots), list(tail)


def _parse(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[_Term], list[_Label]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(tensors):
        raise ValueError(f"einsum: {subscripts!r} names {len(texts)} operands, but {len(tensors)} were given")
    terms, ellipsis_ndim = [], 0
    for text, x in zip(texts, tensors):
        head, dots, tail = _split_at_ellipsis(text)
        rest = x.ndim - len(head) - len(tail)
        if rest < 0 or (rest and not dots):
            raise ValueError(f"einsum: the subscripts {text!r} do not fit an operand of shape {x.shape}")
        terms.append(_Term(x, [*head, *range(-rest, 0), *tail]))
        ellipsis_ndim = max(ellipsis_ndim, rest)
    uses = collections.Counter(label for term in terms for label in term.labels if isinstance(label, str))
    if not arrow:
        return terms, [*range(-ellipsis_ndim, 0), *sorted(label for label, count in uses.items() if count == 1)]
    head, dots, tail = _split_at_ellipsis(output)
    if ellipsis_ndim and not dots:
        raise ValueError(f"einsum: the output of {subscripts!r} needs '...' too; sum those axes afterwards")
    if len({*head, *tail} & uses.keys()) != len(head + tail):
        raise ValueError(f"einsum: each output letter of {subscripts!r} must be in an operand, and be given once")
    return terms, [*head, *range(-ellipsis_ndim, 0), *tail]


def _take_diagonals(term: _Term) -> _Term:
    x, labels = term
    for label in labels:
        axes = [axis for axis, each in enumerate(labels) if each == label][:2]
        if len(axes) == 2:
            if x.shape[axes[0]] != x.shape[axes[1]]:
                raise ValueError(f"einsum: the axes called {label!r} differ in length in shape {x.shape}")
            rest = [each for axis, each in enumerate(labels) if axis not in axes]
            return _take_diagonals(_Term(diagonal(moveaxis(x, axes, (-2, -1))), [*rest, label]))
    return term


def _squeeze_broadcast_axes(terms: list[_Term]) -> list[_Term]:
    """Drop each axis of length 1 that another operand has at another length."""
    lengths: dict[_Label, int] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                what = repr(label) if isinstance(label, str) else "an axis of '...'"
                raise ValueError(f"einsum: {what} has length {lengths[label]} and also {length}, in shape {x.shape}")
    squeezed = []
    for x, labels in terms:
        broadcast_axes = [axis for axis, label in enumerate(labels) if x.shape[axis] != lengths[label]]
        kept = [label for axis, label in enumerate(labels) if axis not in broadcast_axes]
        squeezed.append(_Term(squeeze(x, broadcast_axes) if broadcast_axes else x, kept))
    return squeezed


def _sum_out(term: _Term, kept: Collection[_Label]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if not axes:
        return term
    return _Term(standard.sum(x, axis=axes, dtype=x.dtype), [label for label in labels if label in kept])


def _contract(a: _Term, b: _Term, kept: set[_Label]) -> _Term:
    a, b = _sum_out(a, kept.union(b.labels)), _sum_out(b, kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    lead, row_dims, col_dims, k = a.lengths(batch), a.lengths(rows), b.lengths(columns), math.prod(a.lengths(inner))
    left = reshape(a.permuted(batch + rows + inner), (*lead, math.prod(row_dims), k))
    right = reshape(b.permuted(batch + inner + columns), (*lead, k, math.prod(col_dims)))
    product = left * right if k == 1 else matmul(left, right)
    return _Term(reshape(product, lead + row_dims + col_dims), batch + rows + columns)


def _contraction_path(terms: list[_Term], output: list[_Label], optimize: Any) -> list[Sequence[int]]:
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        strategy = optimize
    else:
        checks.choice("einsum", "optimize", optimize, (True, False, "greedy", "optimal"))
        if len(terms) < 3 or not optimize:
            return [range(len(terms))]
        strategy = ("greedy" if optimize is True else optimize, 2**62)
    numbers: dict[_Label, int] = {}
    arguments: list[Any] = []
    for x, labels in terms:
        arguments += np.broadcast_to(0.0, x.shape), [numbers.setdefault(label, len(numbers)) for label in labels]
    return list(np.einsum_path(*arguments, [numbers[label] for label in output], optimize=strategy)[0][1:])


def einsum(*operands: Any, dtype: DTypeLike | None = None, optimize: Any = True) -> Tensor:
    """Sum products over named axes: ``einsum("ij,jk->ik", a, b)``, or ``einsum(a, [0, 1], b, [1, 2], [0, 2])``.

    ``optimize`` orders the products of three or more operands: ``True`` or ``"greedy"``, ``"optimal"``, a path from
    ``numpy.einsum_path``, or ``False`` for left to right. With one operand and no sum, the result is a view.
    """
    if len(operands) < 2:
        raise TypeError("einsum: needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        last = f"->{_sublist_to_subscripts(operands[-1])}" if len(operands) % 2 else ""
        subscripts, given = ",".join(map(_sublist_to_subscripts, operands[1::2])) + last, operands[:-1:2]
    if dtype is not None:
        given = tuple(cast_real("einsum", as_tensor(x, "einsum"), dtypes.as_dtype(dtype, "einsum")) for x in given)
    if len(given) > 1:
        tensors, wanted = wide_tensors("einsum", given)
    else:  # the result may be a view
        tensors = as_tensors("einsum", given)
        wanted = tensors[0].dtype
    terms, output = _parse(subscripts, tensors)
    terms = _squeeze_broadcast_axes(list(map(_take_diagonals, terms)))
    for step in _contraction_path(terms, output, optimize):
        total, *chosen = (terms[at] for at in step)
        terms = [term for at, term in enumerate(terms) if at not in step]
        while chosen:
            other, *chosen = chosen
            total = _contract(total, other, {*output, *(label for term in terms + chosen for label in term.labels)})
        terms.append(total)
    (result,) = terms
    return cast(_sum_out(result, output).permuted(output), wanted)
