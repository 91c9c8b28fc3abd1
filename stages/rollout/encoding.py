"""The conversion of renders and references to the tensors of ChunkConditions, keyed by its field names."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera, Frame
from stages.grounding import Reference
from stages.grounding.anchored_retrieval import ReferenceSlots
from stages.model.autoencoders import EncoderStream
from stages.model.camera_embedding import pack_cameras
from stages.model.config import FRAMES_PER_LATENT, LATENT_CHANNELS, LATENT_STRIDE
from stages.model.loading.checkpoint import LAYER_CHANNEL_COUNT
from stages.model.tensors import TensorDict, convert_images, resize_images
from stages.model.video_model import GuidedModel, VideoModel
from stages.scenarios import Scene, layers

_CPU_BATCH_PIXELS = 110_000  # The feature layers of this many pixels fit in the CPU cache.


def encode_geometric_references(
    model: VideoModel, warps: Sequence[Frame], cameras: Sequence[Camera], encoder: EncoderStream
) -> TensorDict:
    """Encode the `warps` of `cameras` with `encoder`, to one row per latent frame.

    Holes in a warp are black. The entries "guide" and "fields" have zero channels.
    """
    masks = _stack_valid_masks(warps, _get_frame_size(model), model.device)
    warp = encoder(convert_to_layout(model, [frame.rgb for frame in warps]) * masks)
    return {
        "warp": warp,
        "warp_mask": model.reduce_warp_masks(_pool_cells(model, masks).unflatten(0, (-1, FRAMES_PER_LATENT))),
        "guide": warp[:, :0],
        "fields": warp[:, :0],
        "cameras": pack_cameras(cameras).unflatten(0, (-1, FRAMES_PER_LATENT)).to(model.device),
    }


def encode_renders(
    model: GuidedModel,
    guides: Sequence[Frame],
    warps: Sequence[Frame],
    times_s: Sequence[float],
    pixel_count: int | None = None,
    dtype: torch.dtype = torch.float32,
) -> tuple[TensorDict, Tensor]:
    """Encode the `guides` and `warps` of a small model, whose frames are at `times_s`.

    Returns one row of conditions per latent frame, and the decoder's feature layers (F, C, H', W') as
    `dtype`. The layers have at most `pixel_count` pixels, by default `decoder.pixels`. The conditions are
    stretched to the layout's aspect ratio.
    """
    camera = guides[0].camera
    frame_count = len(times_s)
    scale = min(1, math.sqrt((pixel_count or model.config.decoder.pixels) / (camera.width * camera.height)))
    width, height = (max(LATENT_STRIDE, round(size * scale)) for size in (camera.width, camera.height))
    scene = Scene.from_frames(guides, times_s, (width, height)).to(model.device)
    masks = _stack_valid_masks(guides, (height, width), model.device)
    feature_layers = masks.new_empty(frame_count, LAYER_CHANNEL_COUNT, height, width, dtype=dtype)
    batch_size = max(1, _CPU_BATCH_PIXELS // (width * height)) if model.device.type == "cpu" else frame_count
    pooled_layers = []
    for start in range(0, frame_count, batch_size):
        batch = slice(start, start + batch_size)
        batch_layers = layers(scene[batch])
        feature_layers[batch, :-1] = batch_layers
        pooled_layers.append(_pool_cells(model, batch_layers))
    feature_layers[:, -1:] = masks
    rows = encode_geometric_references(model, warps, [frame.camera for frame in guides], model.encoder)
    rows["guide"] = model.encoder(resize_images(scene.rgb, _get_frame_size(model)))
    fields = torch.cat([torch.cat(pooled_layers), _pool_cells(model, masks)], 1)
    rows["fields"] = fields.unflatten(0, (-1, FRAMES_PER_LATENT)).mean(1)
    return rows, feature_layers


def encode_references(model: VideoModel, references: Sequence[Reference]) -> tuple[Tensor, Tensor]:
    """Return the latents (K, 16, h, w) and the packed cameras (K, 14) of `references`."""
    latents = model.encode_images(convert_to_layout(model, [reference.rgb for reference in references]))
    return latents, pack_cameras([reference.camera for reference in references]).to(model.device)


def encode_semantic_references(
    model: VideoModel, slots: ReferenceSlots, default_camera: Camera
) -> TensorDict:
    """Encode the K reference `slots` of a chunk. An empty slot has a zero latent and `default_camera`."""
    slot_count = model.config.layout.references
    latents = torch.zeros(slot_count, LATENT_CHANNELS, *_get_latent_size(model), device=model.device)
    cameras = pack_cameras([default_camera] * slot_count).to(model.device)
    is_present = torch.zeros(slot_count, device=model.device)
    if references := {index: reference for index, reference in enumerate(slots) if reference}:
        indices = list(references)
        latents[indices], cameras[indices] = encode_references(model, list(references.values()))
        is_present[indices] = 1
    return {"references": latents, "reference_cameras": cameras, "has_reference": is_present}


def convert_to_layout(model: VideoModel, images: Sequence[np.ndarray] | np.ndarray) -> Tensor:
    """Convert uint8 `images` to a tensor (F, 3, H, W) with the layout's size, on the device of `model`."""
    return resize_images(convert_images(images, model.device), _get_frame_size(model))


def _pool_cells(model: VideoModel, values: Tensor) -> Tensor:
    """Average `values` (F, C, H, W) over each latent cell."""
    vertical, horizontal = map(_compute_pooling_matrix, values.shape[2:], _get_latent_size(model))
    return vertical.to(values) @ values @ horizontal.to(values).T


@lru_cache(maxsize=8)
def _compute_pooling_matrix(pixel_count: int, cell_count: int) -> Tensor:
    """Express adaptive average pooling along one axis as a matrix (cells, pixels), which is much faster."""
    return torch.nn.functional.adaptive_avg_pool1d(torch.eye(pixel_count), cell_count).T.contiguous()


def _get_frame_size(model: VideoModel) -> tuple[int, int]:
    return model.config.layout.height, model.config.layout.width


def _get_latent_size(model: VideoModel) -> tuple[int, int]:
    return model.config.layout.height // LATENT_STRIDE, model.config.layout.width // LATENT_STRIDE


def _stack_valid_masks(frames: Sequence[Frame], size: tuple[int, int], device: torch.device) -> Tensor:
    return resize_images(
        torch.from_numpy(np.stack([frame.seen for frame in frames])).to(device)[:, None], size
    )
