"""Multi-head attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import triu
from ndtensor._ops.shape.manipulation import concat
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn import init
from ndtensor.torch.nn._layers.layer import Layer, new_parameter
from ndtensor.torch.nn._layers.linear import NonDynamicallyQuantizableLinear
from ndtensor.torch.nn.functional._arguments import tensor, with_wide_weights
from ndtensor.torch.nn.functional._attention import additive, attend, attention_weights

_NAME = "MultiheadAttention"
_PROJECTIONS = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


def _wide_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear``, with the result of half weights left in float32."""
    return F.linear(*with_wide_weights(_NAME, x, weight, bias)[1])


class MultiheadAttention(Layer):
    """Attention in ``num_heads`` learned subspaces. A boolean mask is true where attention is *not* allowed."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if checks.count(_NAME, "embed_dim", embed_dim, 1) % checks.count(_NAME, "num_heads", num_heads, 1):
            raise ValueError(f"{_NAME}: embed_dim {embed_dim} must be divisible by num_heads {num_heads}")
        super().__init__(embed_dim=embed_dim, num_heads=num_heads, head_dim=embed_dim // num_heads, dropout=dropout)
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.batch_first, self.add_zero_attn = batch_first, add_zero_attn
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim
        shapes = {
            "in_proj_weight": packed and (3 * embed_dim, embed_dim),
            **{name: not packed and (embed_dim, width) for name, width in zip(_PROJECTIONS, self._widths())},
            "in_proj_bias": bias and (3 * embed_dim,),
        }
        for name, shape in shapes.items():
            self.register_parameter(name, new_parameter(shape, device, dtype) if shape else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        for name in ("bias_k", "bias_v"):
            setattr(self, name, new_parameter((1, 1, embed_dim), device, dtype) if add_bias_kv else None)
        self._reset_parameters()

    def _widths(self) -> tuple[int, int, int]:
        return self.embed_dim, self.kdim or self.embed_dim, self.vdim or self.embed_dim

    def _reset_parameters(self) -> None:
        for name, x in self.named_parameters():
            if name in ("bias_k", "bias_v"):
                init.xavier_normal_(x)
            elif name.endswith("bias"):
                init.zeros_(x)
            elif name != "out_proj.weight":
                init.xavier_uniform_(x)

    def _projected(self, inputs: list[Tensor], same: bool) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        thirds = [slice(at * self.embed_dim, (at + 1) * self.embed_dim) for at in range(3)]
        if same and weight is not None:
            together = _wide_linear(inputs[0], weight, bias)
            return [together[..., part] for part in thirds]
        return [
            _wide_linear(
                x, getattr(self, name) if weight is None else weight[part], None if bias is None else bias[part]
            )
            for x, name, part in zip(inputs, _PROJECTIONS, thirds)
        ]

    def _bias(self, q: Tensor, keys: int, attn_mask: Tensor | None, padding_mask: Tensor | None) -> Tensor | None:
        """The masks as one term that broadcasts to (batch, heads, queries, keys)."""
        batch, heads, queries, _ = q.shape
        terms = []
        if attn_mask is not None:
            if attn_mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
                raise ValueError(
                    f"{_NAME}: attn_mask must have shape {(queries, keys)} or {(batch * heads, queries, keys)}, "
                    f"got {attn_mask.shape}"
                )
            terms.append(attn_mask if attn_mask.ndim == 2 else attn_mask.reshape(batch, heads, queries, keys))
        if padding_mask is not None:
            if padding_mask.shape != (batch, keys):
                raise ValueError(f"{_NAME}: key_padding_mask must have shape {(batch, keys)}, got {padding_mask.shape}")
            terms.append(padding_mask[:, None, None])
        added = [additive(_NAME, mask, q, true_attends=False) for mask in terms]
        with np.errstate(over="ignore"):  # two masks that hold the lowest number add up to minus infinity
            return sum(added[1:], added[0]) if added else None

    def _batch_first(self, given: tuple[Tensor, Tensor, Tensor]) -> list[Tensor]:
        shapes = [tensor(_NAME, x).shape for x in given]
        if {len(shape) for shape in shapes} in ({2}, {3}) and tuple(s[-1] for s in shapes) == self._widths():
            q, k, v = (x[None] if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1) for x in given)
            if k.shape[:2] == v.shape[:2] and len(q) == len(k):
                return [q, k, v]
        layout = "(batch, length, width)" if self.batch_first else "(length, batch, width)"
        raise ValueError(
            f"{_NAME}: query, key and value must be {layout} with one batch size and widths {self._widths()}, "
            f"got shapes {shapes}"
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The result, and the attention weights or ``None``."""
        q, k, v = self._projected(self._batch_first((query, key, value)), query is key is value)
        (batch, keys, _), single = k.shape, query.ndim == 2
        ends = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        ends += [(k.new_zeros(()), v.new_zeros(()))] if self.add_zero_attn else []
        if ends:
            k, v = (
                concat([x, *(end.expand(batch, 1, x.shape[2]) for end in more)], axis=1)
                for x, *more in zip((k, v), *ends)
            )
        q, k, v = (x.reshape(*x.shape[:2], self.num_heads, self.head_dim).transpose(1, 2) for x in (q, k, v))
        is_causal = is_causal and attn_mask is None
        if is_causal and (ends or need_weights):
            attn_mask, is_causal = triu(q.new_ones((q.shape[2], keys), dtype=dtypes.bool_), k=1), False
        bias = self._bias(
            q, keys, attn_mask, key_padding_mask[None] if single and key_padding_mask is not None else key_padding_mask
        )
        if ends and bias is not None:
            bias = F.pad(bias, (0, len(ends)))
        dropout = self.dropout if self.training else 0.0
        weights = attention_weights(q, k, bias, dropout, None) if need_weights else None
        mixed = attend(q, k, v, bias, is_causal, dropout, None) if weights is None else weights @ v
        mixed = mixed.permute((0, 2, 1, 3) if self.batch_first or single else (2, 0, 1, 3)).flatten(2)
        out = F.linear(mixed, self.out_proj.weight, self.out_proj.bias)
        if weights is None:
            return out[0] if single else out, None
        weights = cast(weights.mean(axis=1) if average_attn_weights else weights, out.dtype)
        return (out[0], weights[0]) if single else (out, weights)
