"""PyTorch's Tensor attributes for what ndtensor does not have."""

from __future__ import annotations

from typing import NoReturn

from ndtensor._core.tensor import Tensor

# Words such as ``name``, ``index`` and ``values`` are left out: other libraries look for them in classes.
NAMES = frozenset(
    """as_strided_ as_strided_scatter as_subclass ccol_indices chalf coalesce col_indices crow_indices dense_dim
    dequantize dim_order frexp geqrf hardshrink int_repr is_coalesced is_inference is_set_to is_shared istft lu lu_solve
    map2_ map_ narrow_copy new_empty_strided nonzero_static orgqr ormqr prelu q_scale q_zero_point qscheme
    record_stream register_post_accumulate_grad_hook row_indices share_memory_ smm sparse_dim sparse_mask sspaddmm stft
    storage_type to_mkldnn to_padded_tensor to_sparse_bsc to_sparse_bsr to_sparse_csc
    triangular_solve unsafe_chunk unsafe_split volatile xpu""".split()  # noqa: SIM905
)


class NotOffered:
    """A descriptor that raises for one unsupported name. A ``__getattr__`` would slow every attribute lookup."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(
            f"'Tensor' object has no attribute {self._name!r}: PyTorch has this name, but it is not offered here. "
            "dir() of a tensor lists what is"
        )


def attribute_names(x: Tensor, /) -> list[str]:
    return [name for name in object.__dir__(x) if name not in NAMES or hasattr(x, name)]


def check_subclass(cls: type) -> None:
    """Refuse an instance whose class expects to intercept functions."""
    if getattr(cls, "__torch_function__", None) is not None:
        raise NotImplementedError(
            f"{cls.__name__}: defines __torch_function__, which ndtensor never calls, so functions would treat this as "
            "a plain tensor. Override the methods that it needs, or hold a tensor as an attribute"
        )


def always_false(x: Tensor, /) -> bool:
    """Always false: there is no such kind of tensor here."""
    return False
