"""The table of Tensor methods.

The core class imports no ops, so the methods are listed here and attached on import. Type checkers see
``Methods`` as a base class of ``Tensor``, which gives each method the signature of its function.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TypeVar, cast

from ndtensor._core.elementwise import operator, reflected
from ndtensor._core.graph import Node
from ndtensor._core.tensor import Tensor
from ndtensor._methods import conversion, copying, formulas, memory, reductions, sampling, scalars, shapes, tracking
from ndtensor._ops import (
    arithmetic,
    chunking,
    data_types,
    exchange,
    indexing,
    logic,
    mutation,
    products,
    transcendental,
    views,
)
from ndtensor._ops.mutation import augmented, in_place

_T = TypeVar("_T")


def _attribute(get: Callable[[Tensor], _T], put: Callable[[Tensor, _T], object] | None = None) -> _T:
    return cast(_T, property(get, cast("Callable[[Tensor, _T], None] | None", put)))


class Methods:
    # Python's protocols
    __hash__ = object.__hash__
    __bool__ = scalars.to_bool
    __complex__ = scalars.to_complex
    __contains__ = scalars.contains
    __float__ = scalars.to_float
    __format__ = scalars.format_with
    __index__ = scalars.to_index
    __int__ = scalars.to_int
    __iter__ = scalars.iterate
    __len__ = scalars.length
    __repr__ = scalars.represent
    __round__ = scalars.rounded
    _repr_html_ = scalars.represent_in_html
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __copy__ = copying.shallow
    __deepcopy__ = copying.deep
    __reduce_ex__ = copying.reduce

    # Other libraries
    __array__ = exchange.to_array
    __array_namespace__ = scalars.namespace
    __cuda_array_interface__ = _attribute(exchange.cuda_array_interface)
    __dlpack__ = exchange.dlpack
    __dlpack_device__ = exchange.dlpack_device
    numpy = exchange.numpy
    unwrap = exchange.unwrap
    item = scalars.item
    tolist = scalars.tolist

    # Operators
    __abs__ = arithmetic.abs
    __invert__ = logic.bitwise_invert
    __neg__ = arithmetic.negative
    __pos__ = arithmetic.positive
    __matmul__ = formulas.matmul_operator
    __rmatmul__ = formulas.reflected_matmul
    __imatmul__ = augmented(products.matmul)
    __add__ = operator(arithmetic.add)
    __radd__ = reflected(arithmetic.add)
    __iadd__ = augmented(arithmetic.add)
    __sub__ = operator(arithmetic.subtract)
    __rsub__ = reflected(arithmetic.subtract)
    __isub__ = augmented(arithmetic.subtract)
    __mul__ = operator(arithmetic.multiply)
    __rmul__ = reflected(arithmetic.multiply)
    __imul__ = augmented(arithmetic.multiply)
    __truediv__ = operator(arithmetic.divide)
    __rtruediv__ = reflected(arithmetic.divide)
    __itruediv__ = augmented(arithmetic.divide)
    __floordiv__ = operator(arithmetic.floor_divide)
    __rfloordiv__ = reflected(arithmetic.floor_divide)
    __ifloordiv__ = augmented(arithmetic.floor_divide)
    __mod__ = operator(arithmetic.remainder)
    __rmod__ = reflected(arithmetic.remainder)
    __imod__ = augmented(arithmetic.remainder)
    __divmod__ = formulas.quotient_and_remainder
    __rdivmod__ = formulas.reflected_quotient_and_remainder
    __pow__ = operator(arithmetic.pow)
    __rpow__ = reflected(arithmetic.pow)
    __ipow__ = augmented(arithmetic.pow)
    __lshift__ = operator(logic.bitwise_left_shift)
    __rlshift__ = reflected(logic.bitwise_left_shift)
    __ilshift__ = augmented(logic.bitwise_left_shift)
    __rshift__ = operator(logic.bitwise_right_shift)
    __rrshift__ = reflected(logic.bitwise_right_shift)
    __irshift__ = augmented(logic.bitwise_right_shift)
    __and__ = operator(logic.bitwise_and)
    __rand__ = reflected(logic.bitwise_and)
    __iand__ = augmented(logic.bitwise_and)
    __or__ = operator(logic.bitwise_or)
    __ror__ = reflected(logic.bitwise_or)
    __ior__ = augmented(logic.bitwise_or)
    __xor__ = operator(logic.bitwise_xor)
    __rxor__ = reflected(logic.bitwise_xor)
    __ixor__ = augmented(logic.bitwise_xor)
    __eq__ = operator(logic.equal)  # type: ignore[assignment]
    __ne__ = operator(logic.not_equal)  # type: ignore[assignment]
    __lt__ = operator(logic.less)
    __le__ = operator(logic.less_equal)
    __gt__ = operator(logic.greater)
    __ge__ = operator(logic.greater_equal)

    # Autograd
    data: Tensor = _attribute(tracking.detach, tracking.set_data)
    grad: Tensor | None = _attribute(tracking.grad, tracking.set_grad)
    grad_fn: Node | None = _attribute(tracking.grad_fn)
    is_leaf: builtins.bool = _attribute(tracking.is_leaf)
    requires_grad: builtins.bool = _attribute(tracking.requires_grad, tracking.requires_grad_)
    backward = tracking.backward
    detach = tracking.detach
    detach_ = tracking.detach_
    register_hook = tracking.register_hook
    requires_grad_ = tracking.requires_grad_
    retain_grad = tracking.retain_grad

    # Storage
    itemsize: builtins.int = _attribute(memory.element_size)
    nbytes: builtins.int = _attribute(memory.nbytes)
    clone = memory.clone
    contiguous = memory.contiguous
    data_ptr = memory.data_ptr
    element_size = memory.element_size
    is_contiguous = memory.is_contiguous
    storage = memory.storage
    storage_offset = memory.storage_offset
    stride = memory.stride
    untyped_storage = memory.untyped_storage
    copy_ = mutation.copy_
    fill_ = mutation.fill_
    zero_ = mutation.zero_

    # Shapes and views
    T: Tensor = _attribute(shapes.t, formulas.set_t)
    mT: Tensor = _attribute(views.matrix_transpose, formulas.set_mt)
    imag: Tensor = _attribute(views.imag, formulas.set_imag)
    real: Tensor = _attribute(views.real, formulas.set_real)
    as_strided = views.as_strided
    diagonal = shapes.diagonal
    dim = shapes.dim
    expand = shapes.expand
    expand_as = shapes.expand_as
    flatten = shapes.flatten
    ndimension = shapes.dim
    nelement = shapes.numel
    numel = shapes.numel
    permute = shapes.permute
    reshape = shapes.reshape
    reshape_as = shapes.reshape_as
    squeeze = shapes.squeeze
    t = shapes.t
    transpose = shapes.transpose
    unsqueeze = shapes.unsqueeze
    view = shapes.view
    view_as = shapes.view_as

    # Casts, transfers and new tensors
    astype = data_types.astype
    is_cpu: builtins.bool = _attribute(conversion.is_cpu)
    is_cuda: builtins.bool = _attribute(conversion.is_cuda)
    cpu = conversion.cpu
    cuda = conversion.cuda
    is_pinned = conversion.is_pinned
    pin_memory = conversion.pin_memory
    is_complex = conversion.is_complex
    is_floating_point = conversion.is_floating_point
    new_empty = conversion.new_empty
    new_full = conversion.new_full
    new_ones = conversion.new_ones
    new_tensor = conversion.new_tensor
    new_zeros = conversion.new_zeros
    to = conversion.to
    to_device = conversion.to_device
    type_as = conversion.type_as
    type = conversion.type_
    bfloat16 = conversion.caster("bfloat16")
    bool = conversion.caster("bool")
    byte = conversion.caster("uint8")
    cdouble = conversion.caster("complex128")
    cfloat = conversion.caster("complex64")
    char = conversion.caster("int8")
    double = conversion.caster("float64")
    float = conversion.caster("float32")
    half = conversion.caster("float16")
    int = conversion.caster("int32")
    long = conversion.caster("int64")
    short = conversion.caster("int16")

    # Lazy tensors
    chunks: tuple[tuple[builtins.int, ...], ...] = _attribute(chunking.chunks)
    compute = chunking.compute_one
    persist = chunking.persist
    rechunk = chunking.rechunk

    # Reductions and products
    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    prod = reductions.prod
    std = reductions.std
    sum = reductions.sum
    var = reductions.var
    matmul = products.matmul

    # Random numbers
    bernoulli = sampling.bernoulli
    bernoulli_ = sampling.bernoulli_
    cauchy_ = sampling.cauchy_
    exponential_ = sampling.exponential_
    geometric_ = sampling.geometric_
    log_normal_ = sampling.log_normal_
    multinomial = sampling.multinomial
    normal_ = sampling.normal_
    random_ = sampling.random_
    uniform_ = sampling.uniform_

    # Elementwise
    add = formulas.add
    add_ = formulas.add_
    sub = formulas.sub
    sub_ = formulas.sub_
    where = formulas.where
    abs = arithmetic.abs
    abs_ = in_place(arithmetic.abs)
    acos = transcendental.acos
    acos_ = in_place(transcendental.acos)
    acosh = transcendental.acosh
    acosh_ = in_place(transcendental.acosh)
    asin = transcendental.asin
    asin_ = in_place(transcendental.asin)
    asinh = transcendental.asinh
    asinh_ = in_place(transcendental.asinh)
    atan = transcendental.atan
    atan_ = in_place(transcendental.atan)
    atan2 = transcendental.atan2
    atan2_ = in_place(transcendental.atan2)
    atanh = transcendental.atanh
    atanh_ = in_place(transcendental.atanh)
    ceil = arithmetic.ceil
    ceil_ = in_place(arithmetic.ceil)
    clip = arithmetic.clip
    clip_ = in_place(arithmetic.clip)
    copysign = arithmetic.copysign
    copysign_ = in_place(arithmetic.copysign)
    cos = transcendental.cos
    cos_ = in_place(transcendental.cos)
    cosh = transcendental.cosh
    cosh_ = in_place(transcendental.cosh)
    divide = arithmetic.divide
    divide_ = in_place(arithmetic.divide)
    exp = transcendental.exp
    exp_ = in_place(transcendental.exp)
    expm1 = transcendental.expm1
    expm1_ = in_place(transcendental.expm1)
    floor = arithmetic.floor
    floor_ = in_place(arithmetic.floor)
    floor_divide = arithmetic.floor_divide
    floor_divide_ = in_place(arithmetic.floor_divide)
    hypot = arithmetic.hypot
    hypot_ = in_place(arithmetic.hypot)
    log = transcendental.log
    log_ = in_place(transcendental.log)
    log10 = transcendental.log10
    log10_ = in_place(transcendental.log10)
    log1p = transcendental.log1p
    log1p_ = in_place(transcendental.log1p)
    log2 = transcendental.log2
    log2_ = in_place(transcendental.log2)
    multiply = arithmetic.multiply
    multiply_ = in_place(arithmetic.multiply)
    negative = arithmetic.negative
    negative_ = in_place(arithmetic.negative)
    nextafter = arithmetic.nextafter
    nextafter_ = in_place(arithmetic.nextafter)
    pow = arithmetic.pow
    pow_ = in_place(arithmetic.pow)
    reciprocal = arithmetic.reciprocal
    reciprocal_ = in_place(arithmetic.reciprocal)
    remainder = arithmetic.remainder
    remainder_ = in_place(arithmetic.remainder)
    round = arithmetic.round
    round_ = in_place(arithmetic.round)
    sign = arithmetic.sign
    sign_ = in_place(arithmetic.sign)
    sin = transcendental.sin
    sin_ = in_place(transcendental.sin)
    sinh = transcendental.sinh
    sinh_ = in_place(transcendental.sinh)
    sqrt = arithmetic.sqrt
    sqrt_ = in_place(arithmetic.sqrt)
    square = arithmetic.square
    square_ = in_place(arithmetic.square)
    tan = transcendental.tan
    tan_ = in_place(transcendental.tan)
    tanh = transcendental.tanh
    tanh_ = in_place(transcendental.tanh)
    trunc = arithmetic.trunc
    trunc_ = in_place(arithmetic.trunc)
    bitwise_and = logic.bitwise_and
    bitwise_and_ = in_place(logic.bitwise_and)
    bitwise_or = logic.bitwise_or
    bitwise_or_ = in_place(logic.bitwise_or)
    bitwise_xor = logic.bitwise_xor
    bitwise_xor_ = in_place(logic.bitwise_xor)
    bitwise_left_shift = logic.bitwise_left_shift
    bitwise_left_shift_ = in_place(logic.bitwise_left_shift)
    bitwise_right_shift = logic.bitwise_right_shift
    bitwise_right_shift_ = in_place(logic.bitwise_right_shift)
    logical_and = logic.logical_and
    logical_and_ = in_place(logic.logical_and)
    logical_not = logic.logical_not
    logical_not_ = in_place(logic.logical_not)
    logical_or = logic.logical_or
    logical_or_ = in_place(logic.logical_or)
    logical_xor = logic.logical_xor
    logical_xor_ = in_place(logic.logical_xor)
    bitwise_not = logic.bitwise_invert
    bitwise_not_ = in_place(logic.bitwise_invert)
    clamp = arithmetic.clip
    clamp_ = in_place(arithmetic.clip)
    div = arithmetic.divide
    div_ = in_place(arithmetic.divide)
    mul = arithmetic.multiply
    mul_ = in_place(arithmetic.multiply)
    neg = arithmetic.negative
    neg_ = in_place(arithmetic.negative)
    conj = arithmetic.conj
    logaddexp = transcendental.logaddexp
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    isfinite = logic.isfinite
    isinf = logic.isinf
    isnan = logic.isnan
    signbit = logic.signbit
    eq = logic.equal
    eq_ = in_place(logic.equal)
    ne = logic.not_equal
    ne_ = in_place(logic.not_equal)
    lt = logic.less
    lt_ = in_place(logic.less)
    le = logic.less_equal
    le_ = in_place(logic.less_equal)
    gt = logic.greater
    gt_ = in_place(logic.greater)
    ge = logic.greater_equal
    ge_ = in_place(logic.greater_equal)


for _name, _member in vars(Methods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
