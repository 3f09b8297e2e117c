"""Attention layers over (batch, steps, dim). `mask` is (batch, keys), true for valid keys."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mqcli.detectors.config import AttentionConfig
from mqcli.detectors.layers import Linear
from mqcli.runtime.dropout import Dropout, dropout
from mqcli.runtime.kernels import compute_attention, compute_attention_unfused

_SLIDING_CHUNK_STEPS = 32


class AttentionModule(nn.Module):
    """A layer whose attention weights `mq attention` can show."""

    def get_attention_weights(self, *inputs: Tensor) -> Tensor:
        """Return (queries, keys) weights for the `forward` inputs of one window. Rows sum to 1."""
        raise NotImplementedError


class DotProductAttention(AttentionModule):
    """Scaled dot-product attention with `head_count` heads and no projections."""

    def __init__(self, head_count: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.head_count = head_count
        self.dropout = dropout

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return self._compute_attention(query, key, value, mask[:, None])

    def get_attention_weights(self, *inputs: Tensor) -> Tensor:
        query, key, _, mask = inputs
        # With one-hot values, the attention output equals the attention weights.
        one_hot = torch.eye(key.shape[1]).repeat(len(key), 1, self.head_count).to(key)
        weights = self.forward(query, key, one_hot, mask).unflatten(2, (self.head_count, -1))
        return torch.block_diag(*weights.mean(2))  # the batch holds the blocks of one window

    def _compute_attention(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        mask = mask[:, None]  # (batch, queries or 1, keys) -> (batch, 1, queries or 1, keys)
        query, key, value = (
            x.unflatten(2, (self.head_count, -1)).transpose(1, 2) for x in (query, key, value)
        )
        probability = self.dropout if self.training else 0.0
        if not probability:
            output = compute_attention(query, key, value, mask)
        elif query.is_cpu:  # torch has no fused CPU kernel with dropout, and its dropout is slower
            output = compute_attention_unfused(
                query, key, value, mask, lambda weights: dropout(weights, probability)
            )
        else:
            output = F.scaled_dot_product_attention(query, key, value, mask, probability)
        return output.transpose(1, 2).flatten(2)


class SlidingWindowAttention(DotProductAttention):
    """Each query attends to the keys within `radius` steps of it."""

    def __init__(self, head_count: int, radius: int) -> None:
        super().__init__(head_count)
        self.radius = radius

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        batch_size, step_count, _ = query.shape
        chunk_steps, radius = min(_SLIDING_CHUNK_STEPS, step_count), min(self.radius, step_count)

        def split_chunks(x: Tensor, margin: int = radius) -> Tensor:
            # (batch, steps, dim) -> (batch * chunks, chunk_steps + 2 * margin, dim)
            padded = F.pad(x, (0, 0, margin, margin + -step_count % chunk_steps))
            chunks = padded.unfold(1, chunk_steps + 2 * margin, chunk_steps)
            return chunks.flatten(0, 1).mT.contiguous()

        query_positions = torch.arange(chunk_steps, device=query.device)[:, None]
        key_positions = torch.arange(-radius, chunk_steps + radius, device=query.device)
        distances = (key_positions - query_positions).abs()
        # A padded step attends to itself, because a fully masked query can give NaN.
        band_mask = (split_chunks(mask[..., None]).mT & (distances <= radius)) | (distances == 0)
        output = self._compute_attention(
            split_chunks(query, margin=0), split_chunks(key), split_chunks(value), band_mask
        )
        return output.reshape(batch_size, -1, output.shape[2])[:, :step_count]


class MultiHeadAttention(nn.Module):
    """Query, key, value and output projections around `dot_product`.

    Raises:
        ValueError: `dim` is not a multiple of the head count.
    """

    def __init__(self, dim: int, dot_product: DotProductAttention, *, bias: bool = False) -> None:
        super().__init__()
        if dim % dot_product.head_count:
            raise ValueError(f"width={dim} cannot be split into {dot_product.head_count} heads")
        self.query = Linear(dim, dim, bias)
        self.key = Linear(dim, dim, bias)
        self.value = Linear(dim, dim, bias)
        self.out = Linear(dim, dim, bias)
        self.dot_product = dot_product

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return self.out(self.dot_product(self.query(query), self.key(key), self.value(value), mask))


class PostNormAttention(MultiHeadAttention):
    """Attention from `x` to `context`, with a residual connection and then a layer norm.

    `positions` are added to the queries and the keys, but not to the values.
    """

    def __init__(self, config: AttentionConfig, *, bias: bool = False) -> None:
        dot_product = DotProductAttention(config.head_count, config.dropout)
        super().__init__(config.dim, dot_product, bias=bias)
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.dim)

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        context: Tensor,
        mask: Tensor,
        positions: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        query, key = (x + positions[0], context + positions[1]) if positions else (x, context)
        return self.norm(x + self.dropout(super().forward(query, key, context, mask)))
