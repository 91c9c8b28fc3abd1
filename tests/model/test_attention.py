"""The rolling KV cache of a causal network, against a single pass with a block-causal mask."""

from dataclasses import replace

import pytest
import torch

from stages.model.attention import AttentionState, compute_rotary_embedding
from stages.model.config import Layout

TEXT = torch.randn(1, 4, 8, generator=torch.Generator().manual_seed(3))
TOKENS_PER_FRAME = 6
RETRIEVED_COUNT = 3  # The lookahead sink and two semantic references.


def embed_chunks(network, chunks, latents):
    """Return the tokens and the absolute times of all chunks. The cache uses chunk-relative times."""
    layout = network.layout
    tokens = []
    times = []
    for index, (conditions, noisy) in enumerate(zip(chunks, latents, strict=True)):
        network.layout = layout.model_copy(update={"causal": False})
        prepared = network.prepare_inputs(conditions)
        network.layout = layout
        tokens += [prepared.retrieved_tokens, network._embed_video(noisy, prepared)]
        positions = network.compute_positions(conditions.lookahead_gap)[0] + index * layout.length
        times += [positions[-RETRIEVED_COUNT:], positions[layout.history : -RETRIEVED_COUNT]]
    return torch.cat(tokens, 1).flatten(1, 3), torch.cat(times)[None]


def build_attention_mask(layout, chunk_count):
    """Return the block-causal mask, and which tokens belong to the video."""
    frames_per_chunk = RETRIEVED_COUNT + layout.length
    chunk = torch.arange(chunk_count).repeat_interleave(frames_per_chunk * TOKENS_PER_FRAME)
    offset = (
        torch.arange(-RETRIEVED_COUNT, layout.length).repeat_interleave(TOKENS_PER_FRAME).repeat(chunk_count)
    )
    frame = chunk * layout.length + offset
    is_video = offset >= 0
    is_same_chunk = chunk[:, None] == chunk
    is_history = (
        is_video & (chunk < chunk[:, None]) & (frame >= chunk[:, None] * layout.length - layout.history)
    )
    mask = torch.where(is_video[:, None], is_same_chunk | is_history, is_same_chunk & ~is_video)
    # History slots from before the video have keys and values of zero.
    padding_counts = is_video * (layout.history - chunk * layout.length) * TOKENS_PER_FRAME
    padding_mask = torch.arange(layout.history * TOKENS_PER_FRAME) < padding_counts[:, None]
    return torch.cat([mask, padding_mask], 1), is_video


def predict_without_cache(network, chunks, latents, last_sigma):
    """Predict the last chunk in one pass. Each token has the sigma and the text that it had in its chunk."""
    layout = network.layout
    backbone = network.backbone
    x, times = embed_chunks(network, chunks, latents)
    mask, is_video = build_attention_mask(layout, len(chunks))
    state = AttentionState(compute_rotary_embedding(backbone.rope, times, 2, 3))
    target_tokens = slice(-layout.length * TOKENS_PER_FRAME, None)
    sigmas = torch.zeros(x.shape[1])
    sigmas[target_tokens] = last_sigma
    modulation, embedding = (values[None] for values in backbone.time_embed(x, sigmas))
    for block in backbone.transformer_blocks:
        normalized, gate = block.norm1(x, embedding, modulation)
        attn = block.attn1
        q, k, v = (
            f(normalized).unflatten(2, (2, -1)).transpose(1, 2) for f in (attn.to_q, attn.to_k, attn.to_v)
        )
        q, k, v = state.apply_positions(attn.norm_q(q), attn.norm_k(k), v)
        k, v = (torch.nn.functional.pad(y, (0, 0, 0, layout.history * TOKENS_PER_FRAME)) for y in (k, v))
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        x = x + gate * attn.to_out[0](attended.transpose(1, 2).flatten(2))
        normalized, gate = block.norm2(x, embedding, modulation)
        with_text, without_text = (
            block.attn2(normalized, backbone.crossattn_proj(text)) for text in (TEXT, 0 * TEXT)
        )
        x = x + gate * with_text.where(is_video[:, None], without_text)
        normalized, gate = block.norm3(x, embedding, modulation)
        x = x + gate * block.ff(normalized)
    patches = backbone.proj_out(backbone.norm_out(x, embedding, modulation))[:, target_tokens]
    output = patches.reshape(1, layout.length, 2, 3, 2, 2, 16).permute(0, 1, 6, 2, 4, 3, 5)
    return chunks[-1].guide[:, layout.history :] + output.reshape(latents[-1].shape)


@pytest.mark.parametrize(("history", "length"), [(2, 3), (3, 2), (4, 1)])
@torch.no_grad()
def test_rolling_cache_matches_single_masked_pass(make_network, conditions, history, length):
    layout = Layout(width=48, height=32, history=history, length=length, references=2, causal=True)
    network = make_network(layout=layout)
    chunks = [
        replace(
            conditions,
            history=torch.zeros(1, history, 16, 4, 6),
            has_history=(torch.arange(-history, 0)[None] + index * length >= 0).float(),
            guide=torch.randn_like(conditions.guide),
            lookahead=torch.randn_like(conditions.lookahead),
        )
        for index in range(5)
    ]
    latents = torch.randn(len(chunks), 1, length, 16, 4, 6)
    cache = None
    for count, (chunk, noisy) in enumerate(zip(chunks, latents, strict=True), 1):
        prepared = network.prepare_inputs(chunk, cache)
        predicted = network(noisy, torch.tensor([0.6]), TEXT, prepared)
        expected = predict_without_cache(network, chunks[:count], latents[:count], 0.6)
        torch.testing.assert_close(predicted, expected, atol=1e-4, rtol=0)
        cache = network.update_cache(noisy, TEXT, prepared)
        assert cache[0].shape[3] == history * TOKENS_PER_FRAME
    without_history = network(noisy, torch.tensor([0.6]), TEXT, network.prepare_inputs(chunk))
    assert (without_history - predicted).abs().max() > 1e-3
