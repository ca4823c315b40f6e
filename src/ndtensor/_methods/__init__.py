"""The table of Tensor methods.

The core class imports no ops, so the methods are listed here and attached on import. Type checkers see
``Methods`` as a base class of ``Tensor``, which gives each method the signature of its function.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from ndtensor._core.autograd.graph import Node
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch import in_place
from ndtensor._core.dispatch.elementwise import Operator, operator, reflected
from ndtensor._core.dispatch.in_place import augmented
from ndtensor._core.memory import exchange, subscripts
from ndtensor._core.tensor import Tensor
from ndtensor._methods import (
    adapters,
    autograd,
    constructors,
    conversion,
    copying,
    memory,
    numpy_attributes,
    rebinding,
    scalars,
    shapes,
    sparse,
    unsupported,
)
from ndtensor._methods.nonpointwise_table import NonPointwiseMethods
from ndtensor._methods.pointwise_table import PointwiseMethods
from ndtensor._methods.rebinding import rebinds
from ndtensor._methods.registration import attach
from ndtensor._ops import chunking, data_types
from ndtensor._ops.elementwise import arithmetic, logic
from ndtensor._ops.linalg import products
from ndtensor._ops.shape import rearranging, views

_T = TypeVar("_T")


def _attribute(get: Callable[[Tensor], _T], put: Callable[[Tensor, _T], object] | None = None) -> _T:
    return cast(_T, property(get, cast("Callable[[Tensor, _T], None] | None", put)))


class Methods(PointwiseMethods, NonPointwiseMethods):
    if TYPE_CHECKING:  # with an assigned __init__, type checkers cannot infer the type of Tensor(...)

        def __init__(self, *given: Any, device: DeviceLike | None = None) -> None: ...

    else:
        __init__ = constructors.initialize

    # Python's protocols
    __hash__ = object.__hash__
    __bool__ = scalars.to_bool
    __complex__ = scalars.to_complex
    __contains__ = scalars.contains
    __dir__ = unsupported.attribute_names
    __float__ = scalars.to_float
    __format__ = scalars.format_with
    __index__ = scalars.to_index
    __int__ = scalars.to_int
    __iter__ = scalars.iterate
    __len__ = scalars.length
    __repr__ = scalars.represent
    __reversed__ = adapters.reverse
    __round__ = scalars.rounded
    _repr_html_ = scalars.represent_in_html
    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem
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
    is_nonzero = scalars.is_nonzero
    item = scalars.item
    tolist = scalars.tolist
    conjugate = arithmetic.conj
    copy = rearranging.copy
    flat: numpy_attributes.Flat = _attribute(numpy_attributes.Flat)
    strides: tuple[builtins.int, ...] = _attribute(numpy_attributes.strides)
    to_numpy = numpy_attributes.to_numpy

    # Operators
    __abs__ = arithmetic.abs
    __invert__ = logic.bitwise_invert
    __neg__ = arithmetic.negative
    __pos__ = arithmetic.positive
    __matmul__ = adapters.matmul_operator
    __rmatmul__ = adapters.reflected_matmul
    __imatmul__: ClassVar[Operator] = augmented(products.matmul)
    __add__: ClassVar[Operator] = operator(arithmetic.add)
    __radd__: ClassVar[Operator] = reflected(arithmetic.add)
    __iadd__: ClassVar[Operator] = augmented(arithmetic.add)
    __sub__: ClassVar[Operator] = operator(arithmetic.subtract)
    __rsub__: ClassVar[Operator] = reflected(arithmetic.subtract)
    __isub__: ClassVar[Operator] = augmented(arithmetic.subtract)
    __mul__: ClassVar[Operator] = operator(arithmetic.multiply)
    __rmul__: ClassVar[Operator] = reflected(arithmetic.multiply)
    __imul__: ClassVar[Operator] = augmented(arithmetic.multiply)
    __truediv__: ClassVar[Operator] = operator(arithmetic.divide)
    __rtruediv__: ClassVar[Operator] = reflected(arithmetic.divide)
    __itruediv__: ClassVar[Operator] = augmented(arithmetic.divide)
    __floordiv__: ClassVar[Operator] = operator(arithmetic.floor_divide)
    __rfloordiv__: ClassVar[Operator] = reflected(arithmetic.floor_divide)
    __ifloordiv__: ClassVar[Operator] = augmented(arithmetic.floor_divide)
    __mod__: ClassVar[Operator] = operator(arithmetic.remainder)
    __rmod__: ClassVar[Operator] = reflected(arithmetic.remainder)
    __imod__: ClassVar[Operator] = augmented(arithmetic.remainder)
    __divmod__ = adapters.quotient_and_remainder
    __rdivmod__ = adapters.reflected_quotient_and_remainder
    __pow__: ClassVar[Operator] = operator(arithmetic.pow)
    __rpow__: ClassVar[Operator] = reflected(arithmetic.pow)
    __ipow__: ClassVar[Operator] = augmented(arithmetic.pow)
    __lshift__: ClassVar[Operator] = operator(logic.bitwise_left_shift)
    __rlshift__: ClassVar[Operator] = reflected(logic.bitwise_left_shift)
    __ilshift__: ClassVar[Operator] = augmented(logic.bitwise_left_shift)
    __rshift__: ClassVar[Operator] = operator(logic.bitwise_right_shift)
    __rrshift__: ClassVar[Operator] = reflected(logic.bitwise_right_shift)
    __irshift__: ClassVar[Operator] = augmented(logic.bitwise_right_shift)
    __and__: ClassVar[Operator] = operator(logic.bitwise_and)
    __rand__: ClassVar[Operator] = reflected(logic.bitwise_and)
    __iand__: ClassVar[Operator] = augmented(logic.bitwise_and)
    __or__: ClassVar[Operator] = operator(logic.bitwise_or)
    __ror__: ClassVar[Operator] = reflected(logic.bitwise_or)
    __ior__: ClassVar[Operator] = augmented(logic.bitwise_or)
    __xor__: ClassVar[Operator] = operator(logic.bitwise_xor)
    __rxor__: ClassVar[Operator] = reflected(logic.bitwise_xor)
    __ixor__: ClassVar[Operator] = augmented(logic.bitwise_xor)
    __eq__: ClassVar[Operator] = operator(logic.equal)  # type: ignore[assignment]
    __ne__: ClassVar[Operator] = operator(logic.not_equal)  # type: ignore[assignment]
    __lt__: ClassVar[Operator] = operator(logic.less)
    __le__: ClassVar[Operator] = operator(logic.less_equal)
    __gt__: ClassVar[Operator] = operator(logic.greater)
    __ge__: ClassVar[Operator] = operator(logic.greater_equal)

    # Autograd
    data: Tensor = _attribute(autograd.detach, autograd.set_data)
    grad: Tensor | None = _attribute(autograd.grad, autograd.set_grad)
    grad_fn: Node | None = _attribute(autograd.grad_fn)
    is_leaf: builtins.bool = _attribute(autograd.is_leaf)
    requires_grad: builtins.bool = _attribute(autograd.requires_grad, autograd.requires_grad_)
    retains_grad: builtins.bool = _attribute(autograd.retains_grad)
    backward = autograd.backward
    detach = autograd.detach
    detach_ = autograd.detach_
    register_hook = autograd.register_hook
    requires_grad_ = autograd.requires_grad_
    retain_grad = autograd.retain_grad

    # Storage
    itemsize: builtins.int = _attribute(memory.element_size)
    nbytes: builtins.int = _attribute(memory.nbytes)
    is_sparse: builtins.bool = _attribute(unsupported.always_false)
    is_meta: builtins.bool = _attribute(unsupported.always_false)
    is_mps: builtins.bool = _attribute(unsupported.always_false)
    is_nested: builtins.bool = _attribute(unsupported.always_false)
    is_quantized: builtins.bool = _attribute(unsupported.always_false)
    is_xla: builtins.bool = _attribute(unsupported.always_false)
    is_xpu: builtins.bool = _attribute(unsupported.always_false)
    is_mkldnn: builtins.bool = _attribute(unsupported.always_false)
    is_sparse_csr: builtins.bool = _attribute(unsupported.always_false)
    is_conj = is_neg = unsupported.always_false
    clone = memory.clone
    contiguous = memory.contiguous
    data_ptr = memory.data_ptr
    element_size = memory.element_size
    get_device = memory.get_device
    is_signed = memory.is_signed
    resize_ = rebinding.resize_
    resize_as_ = rebinding.resize_as_
    set_ = rebinding.set_
    is_contiguous = memory.is_contiguous
    storage = memory.storage
    storage_offset = memory.storage_offset
    stride = memory.stride
    untyped_storage = memory.untyped_storage
    copy_ = in_place.copy_
    fill_ = in_place.fill_
    zero_ = in_place.zero_

    # Shapes and views
    T: Tensor = _attribute(shapes.t, adapters.set_t)
    mT: Tensor = _attribute(views.matrix_transpose, adapters.set_mt)
    H: Tensor = _attribute(shapes.conjugate_transpose)
    mH: Tensor = _attribute(shapes.adjoint)
    imag: Tensor = _attribute(views.imag, adapters.set_imag)
    real: Tensor = _attribute(views.real, adapters.set_real)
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
    squeeze_ = rebinds(shapes.squeeze)
    swapaxes = shapes.swapaxes
    swapaxes_ = rebinds(shapes.swapaxes)
    t = shapes.t
    t_ = rebinds(shapes.t)
    transpose = shapes.transpose
    transpose_ = rebinds(shapes.transpose)
    swapdims, swapdims_ = transpose, transpose_
    unsqueeze = adapters.accepts_axis(shapes.unsqueeze)
    unsqueeze_ = rebinds(shapes.unsqueeze)
    adjoint = shapes.adjoint
    broadcast_to = shapes.broadcast_to
    is_same_size = shapes.is_same_size
    movedim = shapes.movedim
    moveaxis = movedim
    ravel = shapes.ravel
    sum_to_size = shapes.sum_to_size
    unflatten = shapes.unflatten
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
    new_tensor = constructors.new_tensor
    new_zeros = conversion.new_zeros
    to = conversion.to
    to_dense = sparse.to_dense
    to_device = conversion.to_device
    to_sparse = sparse.to_sparse
    to_sparse_coo = sparse.to_sparse_coo
    to_sparse_csr = sparse.to_sparse_csr
    type_as = conversion.type_as
    type = constructors.type_
    new = constructors.new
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


for _table in (PointwiseMethods, NonPointwiseMethods, Methods):
    attach(_table)
for _name in unsupported.NAMES:
    setattr(Tensor, _name, unsupported.NotOffered(_name))
