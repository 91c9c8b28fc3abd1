"""Self-attention with a KV cache, and rotary position embeddings (RoPE) at arbitrary times."""

from typing import Any

import torch
from torch import Tensor

RotaryEmbedding = tuple[Tensor, Tensor]
"""The cosines and the sines, each (B, 1, tokens, d/2)."""

KeyValueCache = list[Tensor]
"""For each layer, the stacked keys and values (2, B, heads, tokens, d)."""


class AttentionState:
    """The token positions and the cached keys and values of one self-attention layer in one forward pass.

    `rotary` covers the tokens of `cached`, followed by the tokens of this pass. Keys are cached before the
    rotation, so that a cached frame can take a new position in every chunk.
    """

    current: Tensor  # The keys and values of this pass. It is set only if `cached` is not None.

    def __init__(self, rotary: RotaryEmbedding, cached: Tensor | None = None) -> None:
        self.rotary = rotary
        self.cached = cached

    def apply_positions(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Prepend the cached keys and values, and rotate `query` and `key` (B, heads, tokens, d)."""
        if self.cached is not None:
            self.current = torch.stack([key.type_as(value), value])
            key, value = torch.cat([self.cached.type_as(value), self.current], 3)
        query_rotary = (table[:, :, -query.shape[2] :] for table in self.rotary)
        return _rotate_channels(query, *query_rotary), _rotate_channels(key, *self.rotary), value


def compute_rotary_embedding(rope: Any, times: Tensor, row_count: int, column_count: int) -> RotaryEmbedding:
    """Compute RoPE for frames of `row_count` x `column_count` tokens at `times` (B, T).

    `rope` is the Cosmos module that supplies the frequencies. Unlike in that module, the times may have gaps
    and may differ within the batch.
    """
    device = times.device

    def compute_angles(positions: Tensor, dim: int, ntk_factor: float) -> Tensor:
        return positions[..., None] * (10000 * ntk_factor) ** (-torch.arange(0, dim, 2, device=device) / dim)

    t = compute_angles(times, rope.dim_t, rope.t_ntk_factor)[:, :, None, None]
    y = compute_angles(torch.arange(row_count, device=device), rope.dim_h, rope.h_ntk_factor)[:, None]
    x = compute_angles(torch.arange(column_count, device=device), rope.dim_w, rope.w_ntk_factor)
    angles = torch.cat([axis.expand(*times.shape, row_count, column_count, -1) for axis in (t, y, x)], -1)
    angles = angles.flatten(1, 3)[:, None]
    return angles.cos(), angles.sin()


def _rotate_channels(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class AttentionProcessor:
    """A diffusers attention processor for the self-attention and the cross-attention of a Cosmos block.

    The block forwards `image_rotary_emb` to its self-attention only, so that argument carries the state.
    """

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: AttentionState | None = None,
    ) -> Tensor:
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        query, key, value = (
            x.unflatten(2, (attn.heads, -1)).transpose(1, 2)
            for x in (attn.to_q(hidden_states), attn.to_k(context), attn.to_v(context))
        )
        query = attn.norm_q(query)
        key = attn.norm_k(key)
        if image_rotary_emb is not None:
            query, key, value = image_rotary_emb.apply_positions(query, key, value)
        attended = torch.nn.functional.scaled_dot_product_attention(
            query.type_as(value), key.type_as(value), value, attention_mask
        )
        return attn.to_out[0](attended.transpose(1, 2).flatten(2))
