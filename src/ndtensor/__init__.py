"""ndtensor: the Array API standard, with autograd and storage views."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing
from math import e, inf, nan, pi

from numpy import dtype

from ndtensor import (
    _interop,  # noqa: F401 (it registers with other libraries)
    autograd,
    backend,
    cuda,
    fft,
    linalg,
    random,
    return_types,
    serialization,
    sparse,
    special,
)
from ndtensor._core import dtypes as _dtypes
from ndtensor._core.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from ndtensor._core.convert import asarray
from ndtensor._core.devices import device, get_default_device, layout, set_default_device
from ndtensor._core.dtypes import bool_ as bool
from ndtensor._core.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ndtensor._core.legacy_names import install_legacy_names as _install_legacy_names
from ndtensor._core.memory.exchange import from_dlpack
from ndtensor._core.naming import publish as _publish
from ndtensor._core.operands import MixedDevicesError
from ndtensor._core.tensor import Tensor
from ndtensor._interop.ipython import load_ipython_extension as load_ipython_extension
from ndtensor._interop.ipython import unload_ipython_extension as unload_ipython_extension
from ndtensor._interop.spellings import advice as _advice
from ndtensor._methods.copying import rebuild as _rebuild_tensor  # noqa: F401 (pickles name it)
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor._ops.blocks import map_blocks, map_overlap
from ndtensor._ops.chunking import compute
from ndtensor._ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from ndtensor._ops.data_types import astype, can_cast, finfo, iinfo, isdtype, result_type
from ndtensor._ops.elementwise.arithmetic import (
    abs,
    add,
    ceil,
    clip,
    conj,
    copysign,
    divide,
    floor,
    floor_divide,
    hypot,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    pow,
    reciprocal,
    remainder,
    round,
    sign,
    sqrt,
    square,
    subtract,
    trunc,
)
from ndtensor._ops.elementwise.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
)
from ndtensor._ops.elementwise.miscellaneous import (
    allclose,
    angle,
    around,
    array_equal,
    cbrt,
    deg2rad,
    exp2,
    fmax,
    fmin,
    fmod,
    heaviside,
    isclose,
    isneginf,
    isposinf,
    rad2deg,
    sinc,
)
from ndtensor._ops.elementwise.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    exp,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    sin,
    sinh,
    tan,
    tanh,
)
from ndtensor._ops.indexing.gather import take, take_along_axis
from ndtensor._ops.indexing.searching import argmax, argmin, count_nonzero, nonzero, searchsorted, where
from ndtensor._ops.info import __array_namespace_info__
from ndtensor._ops.linalg.contractions import dot, inner, kron, outer, trace, vdot
from ndtensor._ops.linalg.einsum import einsum
from ndtensor._ops.linalg.products import cross, matmul, tensordot, vecdot
from ndtensor._ops.reductions.nan import (
    nan_to_num,
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from ndtensor._ops.reductions.scans import cumulative_prod, cumulative_sum, diff
from ndtensor._ops.reductions.standard import all, any, max, mean, min, prod, std, sum, var
from ndtensor._ops.reductions.statistics import (
    average,
    bincount,
    corrcoef,
    cov,
    cumprod,
    cumsum,
    digitize,
    histogram,
    ptp,
)
from ndtensor._ops.shape.manipulation import concat, repeat, roll, stack, tile
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.shape.rearranging import (
    append,
    argwhere,
    array_split,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    column_stack,
    copy,
    diag,
    diagonal,
    dstack,
    flatnonzero,
    hstack,
    put_along_axis,
    ravel,
    rot90,
    select,
    sliding_window_view,
    split,
    swapaxes,
    transpose,
    vstack,
)
from ndtensor._ops.shape.views import (
    as_strided,
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    imag,
    matrix_transpose,
    moveaxis,
    permute_dims,
    real,
    reshape,
    squeeze,
    unstack,
)
from ndtensor._ops.signal.calculus import gradient, trapezoid
from ndtensor._ops.signal.convolve import convolve, correlate
from ndtensor._ops.signal.interpolation import interp, logspace
from ndtensor._ops.signal.polynomials import polyval, vander
from ndtensor._ops.sorting.quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from ndtensor._ops.sorting.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from ndtensor._ops.sorting.sort import argsort, sort
from ndtensor._transforms.control_flow import cond, scan, while_loop
from ndtensor._transforms.fuse import fuse
from ndtensor._transforms.jit import jit
from ndtensor._transforms.vmap import vmap
from ndtensor.autograd._transforms import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from ndtensor.backend._registry import empty_cache, get_num_threads, set_num_threads
from ndtensor.serialization import load, save

__all__ = [
    "MixedDevicesError",
    "Tensor",
    "TypedStorage",
    "UntypedStorage",
    "__array_api_version__",
    "__array_namespace_info__",
    "__version__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "as_strided",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "autograd",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "ceil",
    "clip",
    "complex64",
    "complex128",
    "compute",
    "concat",
    "cond",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cuda",
    "cumulative_prod",
    "cumulative_sum",
    "device",
    "diff",
    "divide",
    "dtype",
    "e",
    "empty",
    "empty_cache",
    "empty_like",
    "enable_grad",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fft",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "full",
    "full_like",
    "fuse",
    "get_default_device",
    "get_default_dtype",
    "get_num_threads",
    "grad",
    "greater",
    "greater_equal",
    "hessian",
    "hvp",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "jacobian",
    "jit",
    "jvp",
    "layout",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "map_blocks",
    "map_overlap",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "no_grad",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "random",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "save",
    "scan",
    "searchsorted",
    "serialization",
    "set_default_device",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "sparse",
    "sparse_coo",
    "sparse_csr",
    "special",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "strided",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]

# NumPy's names, where the standard is silent.
__all__ += [
    "allclose", "angle", "append", "argwhere", "around", "array_equal", "array_split", "atleast_1d", "atleast_2d",
    "atleast_3d", "average", "bincount", "cbrt", "column_stack", "convolve", "copy", "corrcoef", "correlate", "cov",
    "cross", "cumprod", "cumsum", "deg2rad", "diag", "diagonal", "digitize", "dot", "dstack", "einsum", "exp2",
    "flatnonzero", "fmax", "fmin", "fmod", "gradient", "heaviside", "histogram", "hstack", "inner", "interp", "isclose",
    "isneginf", "isposinf", "kron", "logspace", "median", "nan_to_num", "nanargmax", "nanargmin", "nancumprod",
    "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd",
    "nansum", "nanvar", "outer", "pad", "percentile", "polyval", "ptp", "put_along_axis", "quantile", "rad2deg",
    "ravel", "rot90", "select", "sinc", "sliding_window_view", "split", "swapaxes", "trace", "transpose", "trapezoid",
    "vander", "vdot", "vstack",
]  # fmt: skip

__version__ = "0.2.0"
__array_api_version__ = "2025.12"

newaxis = None
strided, sparse_coo, sparse_csr = layout.strided, layout.sparse_coo, layout.sparse_csr
lib = _types.SimpleNamespace(stride_tricks=_types.SimpleNamespace(sliding_window_view=sliding_window_view))
"""Where NumPy keeps ``sliding_window_view``, and so where xarray looks for it."""


_publish(
    _sys.modules[__name__], autograd, backend, cuda, fft, linalg, random, return_types, serialization, sparse, special
)
_install_legacy_names()

# bfloat16 is left out of __all__ and resolved on first use, because its package is slow to import.
if _typing.TYPE_CHECKING:
    from ndtensor import scipy as scipy
    from ndtensor import testing as testing

    bfloat16: _dtypes.DType
else:

    def __getattr__(name):
        if name == "bfloat16":
            return _dtypes.bfloat16()
        if name in ("scipy", "testing"):
            return _importlib.import_module(f"ndtensor.{name}")
        raise AttributeError(f"module 'ndtensor' has no attribute {name!r}{_advice(name)}")

    def __dir__():
        return [*globals(), "bfloat16"]
