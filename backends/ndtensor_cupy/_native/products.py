"""``matmul_reached`` without a wait: cuBLAS makes the plain product, and a kernel mends what is not finite in it."""

from __future__ import annotations

import functools

from ndtensor.backend import Window
from ndtensor.backend._ir.nodes import DType
from ndtensor_cupy._native.elementwise import DOUBLE, SINGLE, cast, expression, type_name
from ndtensor_cupy._native.kernel import THREADS, Code, Launcher
from ndtensor_cupy._views import address


@functools.cache
def _launcher(dtype: DType, ndim: int) -> Launcher:
    """The words are four addresses, the size, the length of the sum, the shape, and each operand's strides in bytes."""
    code, work = Code(is_wide=True), DOUBLE if dtype == DOUBLE else SINGLE
    stored, type = type_name(dtype), type_name(work)
    code.add(f"I at = (I)blockIdx.x * {THREADS} + threadIdx.x; {stored}* out = ({stored}*)a.slots[0] + at;")
    code.add("if (at >= a.slots[4]) return;")
    code.add(f"if ({expression('isfinite', work, code.let(type, cast('*out', dtype, work)))}) return;")
    code.add("I g = a.slots[1], other = a.slots[2], reached = a.slots[3];")

    def stride(operand: int, axis: int) -> str:
        return f"a.slots[{6 + (operand + 1) * ndim + axis}]"

    for axis in reversed(range(ndim)):
        index = code.let("I", f"at % a.slots[{6 + axis}]")
        code.add(f"at /= a.slots[{6 + axis}];")
        for operand, name in enumerate(("g", "other", "reached")):
            if axis != ndim - (2 if name == "other" else 1):
                code.add(f"{name} += {index} * {stride(operand, axis)};")
    code.add(f"{type} total = 0;")
    with code.block("for (I k = 0; k < a.slots[5]; k++)"):
        first, second = (cast(f"*({stored}*){name}", dtype, work) for name in ("g", "other"))
        code.add(f"if (*(u8*)reached) total += {first} * {second};")
        code.add(f"g += {stride(0, ndim - 1)}; other += {stride(1, ndim - 2)}; reached += {stride(2, ndim - 1)};")
    code.add(f"*out = {cast('total', work, dtype)};")
    return code.launcher(6 + 4 * ndim)


def mend(product: Window, gradient: Window, other: Window, reached: Window) -> None:
    """All four are stacks of matrices with the same leading axes, and ``product`` is dense."""
    words = [address(x) for x in (product, gradient, other, reached)]
    words += [product.size, gradient.shape[-1], *product.shape, *gradient.strides, *other.strides, *reached.strides]
    _launcher(product.dtype, product.ndim)(-(-product.size // THREADS), words)
