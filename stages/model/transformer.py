"""The diffusion transformer (DiT): Cosmos blocks with the retrieval-augmented conditioning of the paper.

The token sequence of a chunk is [history, frames to generate, virtual lookahead sink, semantic references].
The warp of geometric referencing is concatenated to the channels of the video tokens, and Plücker ray
embeddings are added to all tokens.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from diffusers.models.transformers.transformer_cosmos import CosmosPatchEmbed, CosmosTransformer3DModel
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stages.model.attention import (
    AttentionProcessor,
    AttentionState,
    KeyValueCache,
    RotaryEmbedding,
    compute_rotary_embedding,
)
from stages.model.camera_embedding import CameraEncoder, compute_plucker_rays
from stages.model.config import LATENT_CHANNELS, Layout, NetworkConfig

_PATCH_SIZE = (1, 2, 2)
_RAY_BATCH_FRAMES = 24  # Limits the memory of the rays. It must be a multiple of FRAMES_PER_LATENT.


@dataclass(frozen=True)
class ChunkConditions:
    """The conditions of one chunk. T = H + L counts the history and then the latent frames to generate."""

    history: Tensor  # (B, H, 16, h, w) clean latents
    has_history: Tensor  # (B, H) 0 before the start of the video
    # Geometric referencing
    warp: Tensor  # (B, T, 16, h, w) the nearest reference of each frame, warped into its camera
    warp_mask: Tensor  # (B, T, 1, h, w) the fraction of each latent cell that the warp covers
    # The guide of a small model. A large model has zero channels here.
    guide: Tensor  # (B, T, 16, h, w) the render that is blended from several photos
    fields: Tensor  # (B, T, C, h, w) the depth, height, sky and noise layers of the guide
    cameras: Tensor  # (B, F, 14) as from pack_cameras
    # Virtual lookahead sink
    lookahead: Tensor  # (B, 1, 16, h, w)
    lookahead_camera: Tensor  # (B, 1, 14)
    lookahead_gap: Tensor  # (B,) ΔVL, in latent frames after the end of the chunk
    has_lookahead: Tensor  # (B, 1)
    # Semantic referencing
    references: Tensor  # (B, K, 16, h, w)
    reference_cameras: Tensor  # (B, K, 14)
    has_reference: Tensor  # (B, K) an empty slot remains in the attention as zero tokens

    @property
    def target_warp(self) -> Tensor:
        """The warp (B, L, 16, h, w) of the frames to generate, which has the shape of their latents."""
        return self.warp[:, self.history.shape[1] :]


@dataclass(frozen=True)
class PreparedInputs:
    """The inputs of a chunk that are the same in every denoising step."""

    conditions: ChunkConditions
    video_embedding: Tensor  # (B, T, h/2, w/2, D) the rays and the warp mask, added to the video tokens
    retrieved_tokens: Tensor  # (B, 1 + K, h/2, w/2, D) the lookahead sink and the semantic references
    rotary: RotaryEmbedding
    cache: KeyValueCache | None = None  # In a causal network: the retrieved tokens, then the history.


class _BlockOutput(NamedTuple):
    tokens: Tensor
    attention_states: list[AttentionState]
    time_embedding: Tensor
    modulation: Tensor


class DiffusionTransformer(nn.Module):
    """Predicts the clean latents of a chunk. The names of the submodules are checkpoint keys."""

    def __init__(self, config: NetworkConfig, layout: Layout, field_channel_count: int = 0) -> None:
        super().__init__()
        self.config = config
        self.layout = layout
        self.gradient_checkpointing = False
        token_dim = config.heads * config.head_dim
        self.backbone = _create_backbone(config, field_channel_count)
        self.mask_embedder = CosmosPatchEmbed(1, token_dim, _PATCH_SIZE, bias=False)
        self.ref_embedder = self._copy_patch_embedder()
        self.la_embedder = self._copy_patch_embedder()
        self.camera_net = CameraEncoder(config.camera_width, token_dim, config.rays)
        nn.init.zeros_(self.mask_embedder.proj.weight)
        nn.init.zeros_(self.backbone.proj_out.weight)

    def compute_positions(self, lookahead_gap: Tensor) -> Tensor:
        """Return the RoPE times (B, T + 1 + K) for `lookahead_gap` (B,).

        The video is at 1 to H + L, the virtual lookahead sink at H + L + ΔVL, and semantic reference k at
        H + L + G + k Δref.
        """
        layout = self.layout
        batch_size = len(lookahead_gap)
        end = layout.history + layout.length
        video = torch.arange(1, end + 1, device=lookahead_gap.device)
        slots = torch.arange(layout.references, device=lookahead_gap.device)
        references = end + layout.reference_gap + slots * layout.reference_spacing
        lookahead = end + lookahead_gap[:, None]
        return torch.cat([video.expand(batch_size, -1), lookahead, references.expand(batch_size, -1)], 1)

    def prepare_inputs(
        self, conditions: ChunkConditions, cache: KeyValueCache | None = None
    ) -> PreparedInputs:
        """Embed `conditions` once for all denoising steps.

        A causal network reads its history from `cache`, the result of `update_cache` for the previous chunk.
        """
        lookahead = self._embed_images(
            self.la_embedder, conditions.lookahead, conditions.lookahead_camera, conditions
        )
        references = self._embed_images(
            self.ref_embedder, conditions.references, conditions.reference_cameras, conditions
        )
        video_embedding = self._embed_video_conditions(conditions)
        is_present = torch.cat([conditions.has_lookahead, conditions.has_reference], 1)
        retrieved = torch.cat([lookahead, references], 1) * is_present[..., None, None, None].to(lookahead)
        times = self.compute_positions(conditions.lookahead_gap)
        grid_size = retrieved.shape[2:4]
        if not self.layout.causal:
            rotary = compute_rotary_embedding(self.backbone.rope, times, *grid_size)
            return PreparedInputs(conditions, video_embedding, retrieved, rotary)
        # The retrieved tokens move to the front, where every frame can attend to them. They keep their times.
        times = times.roll(retrieved.shape[1], 1)
        retrieved_cache = self._cache_retrieved_tokens(retrieved, times[:, : retrieved.shape[1]])
        history_mask = conditions.has_history.repeat_interleave(grid_size.numel(), 1)
        history_mask = history_mask[:, None, :, None].to(retrieved_cache[0])
        history_cache = cache or [layer[:, :, :, :1] * 0 for layer in retrieved_cache]
        full_cache = [
            torch.cat([retrieved_layer, history_layer * history_mask], 3)
            for retrieved_layer, history_layer in zip(retrieved_cache, history_cache, strict=True)
        ]
        rotary = compute_rotary_embedding(self.backbone.rope, times, *grid_size)
        return PreparedInputs(conditions, video_embedding, retrieved[:, :0], rotary, full_cache)

    def forward(self, noisy: Tensor, sigma: Tensor, text: Tensor, prepared: PreparedInputs) -> Tensor:
        """Predict clean latents from `noisy` (B, L, 16, h, w) at `sigma` (B,), given `text` (B, N, C)."""
        video = self._embed_video(noisy, prepared)
        grid = torch.cat([video, prepared.retrieved_tokens], 1)
        blocks = self._run_blocks(grid, sigma, text, prepared.rotary, prepared.cache)
        target = blocks.tokens.unflatten(1, grid.shape[1:4])[:, : video.shape[1]][:, -noisy.shape[1] :]
        normalized = self.backbone.norm_out(target.flatten(1, 3), blocks.time_embedding, blocks.modulation)
        # Cosmos orders the outputs of a patch as (row, column, channel), unlike its inputs.
        patches = self.backbone.proj_out(normalized).reshape(*target.shape[:4], 2, 2, -1)
        output = patches.permute(0, 1, 6, 2, 4, 3, 5).reshape(noisy.shape)
        if self.config.prediction == "residual":
            return prepared.conditions.guide[:, self.layout.history :] + output
        return noisy - sigma.view(-1, 1, 1, 1, 1) * output

    def update_cache(self, clean: Tensor, text: Tensor, prepared: PreparedInputs) -> KeyValueCache:
        """Return a causal network's keys and values of the last H latent frames, after the chunk `clean`."""
        video = self._embed_video(clean, prepared)
        blocks = self._run_blocks(video, clean.new_zeros(len(clean)), text, prepared.rotary, prepared.cache)
        token_count = self.layout.history * video.shape[2] * video.shape[3]
        return [
            torch.cat([cached, state.current], 3)[:, :, :, -token_count:].clone()
            for cached, state in zip(prepared.cache or (), blocks.attention_states, strict=True)
        ]

    def project_text(self, hidden_states: Tensor) -> Tensor:
        """Project a language model's `hidden_states` (..., text_dim) to text tokens. Zero means no text."""
        projection = self.backbone.crossattn_proj
        return projection(hidden_states.to(projection[0].bias)).float() - self._project_zero_text()

    def _project_zero_text(self) -> Tensor:
        linear, activation = self.backbone.crossattn_proj
        return activation(linear.bias)

    def _compute_rays(self, cameras: Tensor, conditions: ChunkConditions) -> Tensor:
        """The rays are relative to the first camera of the chunk."""
        height, width = (size * self.config.rays for size in conditions.warp.shape[-2:])
        return compute_plucker_rays(cameras, conditions.cameras[:, 0], width, height)

    def _embed_images(
        self, embedder: nn.Module, latents: Tensor, cameras: Tensor, conditions: ChunkConditions
    ) -> Tensor:
        padded = torch.cat([latents, torch.zeros_like(latents[:, :, :1])], 2)
        rays = self.camera_net(self._compute_rays(cameras, conditions).flatten(0, 1)[:, None])
        return embedder(padded.transpose(1, 2)) + rays.reshape(*latents.shape[:2], *rays.shape[2:])

    def _embed_video_conditions(self, conditions: ChunkConditions) -> Tensor:
        mask = self.mask_embedder(_clear_history(conditions.warp_mask, conditions).transpose(1, 2))
        # A window has one camera for its first latent. The camera encoder pools frames from that camera on,
        # so its groups are not those of the VAE. The released checkpoint was trained this way.
        batches = conditions.cameras[:, self.layout.padding_slot_count :].split(_RAY_BATCH_FRAMES, 1)
        return (
            torch.cat([self.camera_net(self._compute_rays(batch, conditions)) for batch in batches], 1) + mask
        )

    def _embed_video(self, noisy: Tensor, prepared: PreparedInputs) -> Tensor:
        """Return the video tokens (B, T, h/2, w/2, D). A causal network has none for the history."""
        channels = self._concatenate_channels(noisy, prepared.conditions)
        start = self.layout.history if self.layout.causal else 0
        return (
            self.backbone.patch_embed(channels[:, start:].transpose(1, 2))
            + prepared.video_embedding[:, start:]
        )

    def _concatenate_channels(self, noisy: Tensor, conditions: ChunkConditions) -> Tensor:
        history_mask = conditions.has_history[..., None, None, None].expand_as(conditions.history[:, :, :1])
        condition_mask = torch.cat([history_mask, torch.zeros_like(noisy[:, :, :1])], 1)
        channels = {
            "latent": torch.cat([conditions.history * history_mask, noisy], 1),
            "given": condition_mask,
            "warp": _clear_history(conditions.warp, conditions),
            "guide": conditions.guide,
            "fields": conditions.fields,
            "padding": torch.zeros_like(condition_mask),
        }
        return torch.cat([channels[name] for name in self.config.channels], 2)

    def _cache_retrieved_tokens(self, tokens: Tensor, times: Tensor) -> KeyValueCache:
        """These tokens attend only to each other and get no text, so one pass serves every denoising step."""
        config = self.config
        batch_size = len(tokens)
        rotary = compute_rotary_embedding(self.backbone.rope, times, *tokens.shape[2:4])
        empty_cache = [tokens.new_zeros(2, batch_size, config.heads, 0, config.head_dim)] * config.layers
        zero_text = tokens.new_zeros(batch_size, 1, config.token_width)
        blocks = self._run_blocks(tokens, tokens.new_zeros(batch_size), zero_text, rotary, empty_cache)
        return [state.current for state in blocks.attention_states]

    def _run_blocks(
        self, grid: Tensor, sigma: Tensor, text: Tensor, rotary: RotaryEmbedding, cache: KeyValueCache | None
    ) -> _BlockOutput:
        backbone = self.backbone
        tokens = grid.flatten(1, 3)
        text = (
            backbone.crossattn_proj(text) if self.config.projects_text else text + self._project_zero_text()
        )
        modulation, time_embedding = backbone.time_embed(tokens, sigma)
        states = [
            AttentionState(rotary, cache[index] if cache else None) for index in range(self.config.layers)
        ]
        for block, state in zip(backbone.transformer_blocks, states, strict=True):
            inputs = tokens, text, time_embedding, modulation, state
            if self.gradient_checkpointing:
                tokens = checkpoint(block, *inputs, use_reentrant=False)
            else:
                tokens = block(*inputs)
        return _BlockOutput(tokens, states, time_embedding, modulation)

    def _copy_patch_embedder(self) -> nn.Module:
        """Create an embedder of the latent and padding channels, initialized from the main patch embedder."""
        weight = self.backbone.patch_embed.proj.weight.detach()
        embedder = CosmosPatchEmbed(LATENT_CHANNELS + 1, len(weight), _PATCH_SIZE, bias=False)
        embedder.proj.weight = nn.Parameter(torch.cat([weight[:, : 4 * LATENT_CHANNELS], weight[:, -4:]], 1))
        return embedder


def _create_backbone(config: NetworkConfig, field_channel_count: int) -> CosmosTransformer3DModel:
    channel_counts = {"given": 1, "padding": 1, "fields": field_channel_count}
    backbone = CosmosTransformer3DModel(
        in_channels=sum(channel_counts.get(name, LATENT_CHANNELS) for name in config.channels),
        num_attention_heads=config.heads,
        attention_head_dim=config.head_dim,
        num_layers=config.layers,
        adaln_lora_dim=config.adaln_dim,
        text_embed_dim=config.text_width,
        use_crossattn_projection=True,
        crossattn_proj_in_channels=config.text_dim,
        encoder_hidden_states_channels=config.text_width,
        rope_scale=(1.0, 3.0, 3.0),
        concat_padding_mask=False,
        extra_pos_embed_type=None,
    )
    for block in backbone.transformer_blocks:
        for attention in block.attn1, block.attn2:
            attention.set_processor(AttentionProcessor())
            attention.norm_q.eps = attention.norm_k.eps = config.key_eps
    backbone.crossattn_proj.requires_grad_(config.projects_text)
    return backbone


def _clear_history(frames: Tensor, conditions: ChunkConditions) -> Tensor:
    """Return `frames` (B, T, ...) with zeros in the history slots."""
    start = conditions.history.shape[1]
    return torch.cat([torch.zeros_like(frames[:, :start]), frames[:, start:]], 1)
