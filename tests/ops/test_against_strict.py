"""Property tests with array-api-strict as the oracle: the same shape, dtype and values for valid input."""

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ndtensor as xp
from tests.support import host

INTEGERS = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
REAL, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
FAMILIES = {"b": ["bool"], "i": INTEGERS + UNSIGNED[:3], "u": UNSIGNED, "f": REAL, "c": REAL + COMPLEX}

UNARY = {
    "c": "acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal sin sinh sqrt tan tanh",
    "iuc": "abs conj isfinite isinf isnan negative positive real round sign square",
    "iuf": "ceil floor trunc",
    "biu": "bitwise_invert",
    "b": "logical_not",
    "f": "signbit",
}
BINARY = {
    "iuc": "add multiply subtract",
    "c": "divide pow",
    "biuc": "equal not_equal",
    "iuf": "floor_divide greater greater_equal less less_equal maximum minimum remainder",
    "f": "atan2 copysign hypot logaddexp",
    "biu": "bitwise_and bitwise_or bitwise_xor",
    "b": "logical_and logical_or logical_xor",
}
REDUCTIONS = {"iuc": "sum prod", "c": "mean", "f": "std var", "iuf": "max min", "biuc": "all any count_nonzero"}
ALONG_AN_AXIS = {"iuf": "argmax argmin argsort sort", "iuc": "cumulative_prod cumulative_sum diff flip unstack"}


def table(groups):
    return pytest.mark.parametrize(
        ("name", "kinds"), [(n, kinds) for kinds, names in groups.items() for n in names.split()]
    )


def family(kinds):
    return st.sampled_from([FAMILIES[kind] for kind in kinds])


def arrays(dtypes, shapes):
    def of(dtype):
        small = (
            {"max_magnitude": 4}
            if "complex" in dtype
            else {"min_value": -4, "max_value": 4}
            if "float" in dtype
            else {}
        )
        return hnp.arrays(
            dtype, shapes, elements=hnp.from_dtype(np.dtype(dtype), allow_nan=False, allow_subnormal=False, **small)
        )

    return st.sampled_from(dtypes).flatmap(of)


def agree(call, device, *inputs):
    with np.errstate(all="ignore"):
        want = call(strict, *(strict.asarray(x.copy()) for x in inputs))
        got = call(xp, *(xp.asarray(x.copy(), device=device) for x in inputs))
        for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
            expected = np.from_dlpack(theirs)
            assert (ours.shape, ours.dtype, ours.device) == (expected.shape, expected.dtype, device)
            if expected.dtype.kind in "fc":
                tolerance = 200 * np.finfo(expected.dtype).eps
                np.testing.assert_allclose(host(ours), expected, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(host(ours), expected)


SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
FILLED = hnp.array_shapes(max_dims=3, max_side=3)


@table(UNARY)
@given(data=st.data())
def test_unary(name, kinds, device, data):
    agree(lambda space, x: getattr(space, name)(x), device, data.draw(arrays(data.draw(family(kinds)), SHAPES)))


@table(BINARY)
@given(data=st.data())
def test_binary_with_promotion_and_broadcasting(name, kinds, device, data):
    dtypes, shapes = data.draw(family(kinds)), data.draw(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0))
    operands = [data.draw(arrays(dtypes, shape)) for shape in shapes.input_shapes]
    agree(lambda space, a, b: getattr(space, name)(a, b), device, *operands)


@table(REDUCTIONS)
@given(data=st.data(), keepdims=st.booleans())
def test_reductions(name, kinds, device, data, keepdims):
    x = data.draw(arrays(data.draw(family(kinds)), FILLED))
    axis = data.draw(st.none() | hnp.valid_tuple_axes(x.ndim))
    agree(lambda space, x: getattr(space, name)(x, axis=axis, keepdims=keepdims), device, x)


@table(ALONG_AN_AXIS)
@given(data=st.data())
def test_along_an_axis(name, kinds, device, data):
    x = data.draw(arrays(data.draw(family(kinds)), FILLED))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    agree(lambda space, x: getattr(space, name)(x, axis=axis), device, x)


@pytest.mark.parametrize("name", ["nonzero", "unique_all", "unique_counts", "unique_inverse"])
@given(x=arrays(INTEGERS + REAL, FILLED))
def test_data_dependent_shapes(name, device, x):
    agree(lambda space, x: getattr(space, name)(x), device, x)


@given(known=arrays(["int16"], st.integers(0, 6)), wanted=arrays(INTEGERS, SHAPES), flag=st.booleans())
def test_lookups(device, known, wanted, flag):
    side = "left" if flag else "right"
    agree(lambda space, a, b: space.searchsorted(a, b, side=side, sorter=space.argsort(a)), device, known, wanted)
    # array-api-strict ignores invert=.
    agree(
        lambda space, a, b: space.isin(b, a, invert=flag) if space is xp else space.isin(b, a) ^ flag,
        device,
        known,
        wanted,
    )


@given(x=arrays(INTEGERS + UNSIGNED, SHAPES), by=st.integers(0, 6))
def test_shifts(device, x, by):
    agree(lambda _, x: (x << by, x >> by), device, x)


@given(x=arrays(REAL, SHAPES), data=st.data())
def test_indexing_and_assignment_follow_numpy(device, x, data):
    keys = [hnp.basic_indices(x.shape, allow_newaxis=True), hnp.arrays(bool, x.shape[:2])]
    key = data.draw(st.one_of([*keys, hnp.integer_array_indices(x.shape)] if x.ndim and x.size else keys))
    tensor = xp.asarray(x, device=device, copy=True)
    np.testing.assert_array_equal(host(tensor[key]), x[key], strict=True)
    values = np.arange(np.size(x[key])).reshape(np.shape(x[key]))
    tensor[key] = x[key] = values
    np.testing.assert_array_equal(host(tensor), x)


def test_promotion_matches_wherever_the_standard_defines_it():
    names, defined = list(xp.__array_namespace_info__().dtypes()), 0
    for a in names:
        for b in names:
            try:
                want = strict.result_type(getattr(strict, a), getattr(strict, b))
            except TypeError:
                continue
            defined += 1
            assert getattr(strict, xp.result_type(a, b).name) == want
            assert xp.can_cast(a, b) == strict.can_cast(getattr(strict, a), getattr(strict, b))
    assert defined == 73
