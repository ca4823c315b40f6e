"""Look-up tables."""

from __future__ import annotations

from typing import Self

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn import init
from ndtensor.torch.nn._layers.layer import Layer, new_parameter
from ndtensor.torch.nn._parameter import Parameter
from ndtensor.torch.nn.functional._arguments import tensor
from ndtensor.torch.nn.functional._dense import padding_row

__all__ = ["Embedding"]


class Embedding(Layer):
    """A learned vector for each index. The one at ``padding_idx`` starts as zeros and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_embeddings=num_embeddings, embedding_dim=embedding_dim, sparse=sparse)
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        shape = num_embeddings, embedding_dim
        if _weight is not None and _weight.shape != shape:
            raise ValueError(f"Embedding: the weight must have shape {shape}, got {_weight.shape}")
        values = new_parameter(shape, device, dtype) if _weight is None else _weight.to(device, dtype)
        self.weight = Parameter(values, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A table on the memory of ``embeddings``. With ``freeze`` it is not trained."""
        if tensor("from_pretrained", embeddings).ndim != 2:
            raise ValueError(f"from_pretrained: needs a 2-D tensor, got shape {embeddings.shape}")
        count, width = embeddings.shape
        return cls(count, width, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze)

    def reset_parameters(self) -> None:
        """Draw the vectors afresh."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *self._unusual_options(self._defaults)])
