"""One row of the kernel table."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from ndtensor.backend._contract import Backend, Kernel

    DType: TypeAlias = np.dtype[Any]
    Shape: TypeAlias = tuple[int | None, ...]
    ShapeRule: TypeAlias = Callable[..., Any]
    DTypeRule: TypeAlias = Callable[..., Any]
    Binder: TypeAlias = Callable[[Backend, str, DType, int | None], Kernel]

COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal")
CONNECTIVES = ("logical_and", "logical_not", "logical_or", "logical_xor")
"""These take any dtype, and read an element as whether it is not zero."""


class KernelClass(enum.Enum):
    """How a kernel's result depends on its operands. Rules for batching, fusing and chunking are written per class."""

    ELEMENTWISE = "Each element of the result depends on the same element of the operands, which broadcast."
    REDUCTION = "Combines the elements along some axes."
    SCAN = "A running total along one axis."
    SORT = "Orders the elements along one axis."
    SEARCH = "Looks up each element of one operand in all of the other."
    DYNAMIC_SHAPE = "The shape of the result depends on the operand's values."
    VIEW = "The result shares the memory of the first operand."
    COPY = "Moves elements to new memory, in a pattern that does not depend on their values."
    GATHER = "Reads elements at positions that arrays give."
    SCATTER = "Writes into its first array, and returns `None`."
    SPARSE = "Multiplies by a sparse matrix."
    SEGMENT_SUM = "Adds up the rows that have the same index, into new memory."
    CONTRACTION = "Sums of products. Leading axes broadcast."
    LINALG = "Works on each matrix of a stack. The matrices are the last two axes."
    FFT = "A discrete Fourier transform along some axes."
    WINDOW = "Convolution and pooling."
    SOFTMAX = "A reduction along some axes, with elementwise work before and after it."
    CREATION = "Makes an array from Python values."
    RANDOM = "Draws random numbers."
    TRANSFER = "Copies values between the host and a device, or between devices."
    HOST = "Calls a function of NumPy arrays, which works on trailing axes. Leading axes broadcast."
    FUSED = "Runs several elementwise kernels and their closing reductions at once."


class Fallback(enum.Enum):
    """What happens when a backend does not define a kernel."""

    REQUIRED = "required"
    """Nothing: it is an abstract method of ``Backend``."""
    NAMESPACE = "namespace"
    """``Backend.kernel`` takes the function of this name from the backend's namespace."""
    DEFAULT = "default"
    """``Backend`` has a default, built on other kernels or on a transfer."""
    COMPOSED = "optional"
    """The core composes the result from other kernels, and never asks for this one."""
    PARTLY_COMPOSED = "partly optional"
    """``COMPOSED`` for some calls and ``NAMESPACE`` for the others."""


class AbstractArray:
    """The shape and dtype of an array. A length that depends on values is ``None``."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AbstractArray) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"AbstractArray({self.shape}, {self.dtype})"


def through_kernel(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    """The usual binder."""
    return backend.kernel(name, dtype)


def as_method(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    """The binder for a method that serves every dtype. ``Backend.kernel`` never sees its name."""
    method: Kernel = getattr(backend, name)
    return method


class KernelSpec:
    """A kernel: how it is called, what it returns, and what stands in for it.

    In ``signature``, the core passes what comes before ``*`` by position and the rest by keyword. It may pass a
    parameter between ``/`` and ``*`` either way.

    The rule ``shape`` takes the call's arguments, and ``dtype`` takes the dtype that the kernel was bound for and then
    those arguments. They read only ``shape`` and ``dtype`` of an array, and assume that the call is valid. For several
    results ``shape`` gives a list, and ``dtype`` a list or one dtype for all. For no result ``shape`` gives ``None``.
    """

    __slots__ = (
        "binder",
        "description",
        "dtype",
        "dynamic",
        "fallback",
        "kind",
        "method",
        "name",
        "shape",
        "signature",
    )

    def __init__(
        self,
        name: str,
        signature: str,
        kind: KernelClass,
        shape: ShapeRule,
        dtype: DTypeRule,
        fallback: Fallback = Fallback.NAMESPACE,
        description: str = "",
        binder: Binder = through_kernel,
        dynamic: Callable[..., bool] | None = None,
    ) -> None:
        self.name = name
        self.method = name.replace(".", "_")
        self.signature = signature
        self.kind = kind
        self.shape = shape
        self.dtype = dtype
        self.fallback = fallback
        self.description = description
        self.binder = binder
        self.dynamic = dynamic  # for a kernel whose shape depends on values in only some calls

    def __repr__(self) -> str:
        return f"<kernel {self.name}({self.signature})>"

    @property
    def is_optional(self) -> bool:
        """Whether the core has a formula to use unless the backend ``offers`` this kernel."""
        return self.fallback is Fallback.COMPOSED or self.fallback is Fallback.PARTLY_COMPOSED

    @property
    def is_required(self) -> bool:
        """Whether the core may ask for this kernel even if the backend does not offer it."""
        return self.fallback is not Fallback.COMPOSED

    def bind(self, backend: Backend, dtype: DType, index: int | None) -> Kernel:
        """The function that runs this kernel for ``dtype`` on one of the backend's devices."""
        return self.binder(backend, self.name, dtype, index)

    def has_dynamic_shape(self, /, *operands: Any, **options: Any) -> bool:
        """Whether the shape of this call's result depends on the values of an array."""
        return self.kind is KernelClass.DYNAMIC_SHAPE if self.dynamic is None else self.dynamic(*operands, **options)

    def infer(
        self, dtype: DType, /, *operands: Any, **options: Any
    ) -> AbstractArray | tuple[AbstractArray, ...] | None:
        """What a call returns, for the kernel that is bound for ``dtype``."""
        shapes = self.shape(*operands, **options)
        if shapes is None:
            return None
        dtypes = self.dtype(dtype, *operands, **options)
        if type(shapes) is not list:
            return AbstractArray(shapes, dtypes)
        return tuple(map(AbstractArray, shapes, dtypes if type(dtypes) is list else [dtypes] * len(shapes)))
