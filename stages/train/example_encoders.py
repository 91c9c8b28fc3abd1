"""The rendering of an example's conditions, and their encoding to one row of tensors per latent frame.

A row has the per-frame fields of ChunkConditions, the references of the chunk that starts at the row, and:

- targets (S, 16, h, w): the target latent in each of the S scenarios
- lookahead, lookahead_camera: the row's last target frame, encoded as a single image
- frames_before, frames_after: the number of rows that precede and follow it in the same video
- is_fixed: whether the model receives the target latent
- pixel_coordinates, pixel_layers, pixel_photo, pixel_targets: random pixels, for the guided decoder only
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from stages.geometry.cameras import Camera, Frame
from stages.geometry.framing import crop_to_camera, get_cropped_camera
from stages.grounding import Reference
from stages.grounding.anchored_retrieval import ReferenceSlots
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.model.tensors import TensorDict, convert_images, resize_images
from stages.model.video_model import GuidedModel, VaeModel, VideoModel
from stages.rollout.conditioning import ConditionBuilder, create_flat_frame
from stages.rollout.encoding import (
    convert_to_layout,
    encode_geometric_references,
    encode_references,
    encode_renders,
    encode_semantic_references,
)
from stages.scenarios import LAYERS, simulate
from stages.train.augmentation import ColorJitter
from stages.train.examples import Example
from stages.train.sequences import load_target_sequence
from stages.train.settings import DataSettings, TrainSettings

_MAX_START_TIME_S = 120.0
_LUMA_DETAIL_STD = 0.06
_COLOR_DETAIL_STD = 0.02


@dataclass(frozen=True)
class RenderedExample:
    """The augmented images of an example with T latent frames."""

    targets: np.ndarray  # (4T, H, W, 3) uint8
    cameras: list[Camera]
    times_s: list[float]
    guides: list[Frame]  # Unused by a large model.
    warps: list[Frame]
    references: list[ReferenceSlots]  # For the chunk that starts at each latent frame.
    is_fixed: list[bool]  # For each latent frame.


class ExampleEncoder[Model: VideoModel](ABC):
    """Prepares examples for one model family. It is stateless, so that worker processes can use it."""

    def render_example(self, example: Example, settings: TrainSettings) -> RenderedExample:
        """Load the targets of `example`, render its conditions, and apply one color jitter to all of them."""
        rng = np.random.default_rng(example.seed)
        layout = settings.model.layout
        sequence = load_target_sequence(example, settings, rng)
        indices = [0] * sequence.lead_in + list(range(len(sequence.cameras)))
        indices = indices[: len(indices) // FRAMES_PER_LATENT * FRAMES_PER_LATENT]
        cameras, targets = self._crop_targets(
            [sequence.cameras[i] for i in indices], sequence.targets[indices], layout
        )
        starts = range(0, len(cameras), FRAMES_PER_LATENT)
        if builder := sequence.builder:
            guides = self._render_guides(builder, cameras)
            warps = builder.render_geometric_references(cameras)
            slot_count = FRAMES_PER_LATENT * layout.conditioned_length
            references = [
                builder.retrieve_semantic_references(cameras[start : start + slot_count]) for start in starts
            ]
            is_aligned = rng.random() < settings.data.aligned_share
            _copy_guides_to_targets(guides, targets, sequence.dynamic_masks[indices], is_aligned)
        else:
            guides = warps = [create_flat_frame(camera) for camera in cameras]
            references = [[] for _ in starts]
        jitter = ColorJitter.sample_response(settings.data.colour_jitter, rng)
        return RenderedExample(
            targets=np.stack([jitter(target) for target in targets]),
            cameras=cameras,
            times_s=(rng.uniform(0, _MAX_START_TIME_S) + np.arange(len(cameras)) / sequence.fps).tolist(),
            guides=[replace(guide, rgb=jitter(guide.rgb)) for guide in guides],
            warps=[replace(warp, rgb=jitter(warp.rgb)) for warp in warps],
            references=[
                [slot and replace(slot, rgb=jitter(slot.rgb)) for slot in slots] for slots in references
            ],
            is_fixed=[cameras[start] in sequence.fixed_cameras for start in starts],
        )

    @abstractmethod
    def encode_example(
        self, model: Model, rendered: RenderedExample, settings: TrainSettings, seed: int
    ) -> TensorDict:
        """Return the rows of `rendered`. `seed` selects the random pixels."""

    @abstractmethod
    def _crop_targets(
        self, cameras: list[Camera], targets: np.ndarray, layout: Layout
    ) -> tuple[list[Camera], np.ndarray]: ...

    @abstractmethod
    def _render_guides(self, builder: ConditionBuilder, cameras: list[Camera]) -> list[Frame]: ...


class GuidedExampleEncoder(ExampleEncoder[GuidedModel]):
    """Encodes the guide, the targets in every simulated scenario, and random pixels for the decoder."""

    @torch.no_grad()
    def encode_example(
        self, model: GuidedModel, rendered: RenderedExample, settings: TrainSettings, seed: int
    ) -> TensorDict:
        layout = model.config.layout
        rows, layers = encode_renders(model, rendered.guides, rendered.warps, rendered.times_s)
        # Effects are simulated on the target's colors and the guide's geometry, which the decoder also
        # receives.
        target_layers = layers[:, : len(LAYERS)].clone()
        target_layers[:, :3] = resize_images(convert_images(rendered.targets, model.device), layers.shape[2:])
        coarse = torch.nn.functional.interpolate(
            target_layers, (layout.height, layout.width), mode="nearest-exact"
        )
        coarse[:, :3] = resize_images(target_layers[:, :3], coarse.shape[2:])
        rows["targets"] = torch.stack(
            [model.encoder(simulate(name, coarse)) for name in settings.data.scenarios], 1
        )
        rows |= _sample_pixels(layers, target_layers, settings.data, torch.Generator().manual_seed(seed))
        return _finish_rows(model, rows, rendered, range(len(rendered.is_fixed)), rendered.is_fixed)

    def _crop_targets(
        self, cameras: list[Camera], targets: np.ndarray, layout: Layout
    ) -> tuple[list[Camera], np.ndarray]:
        return cameras, targets

    def _render_guides(self, builder: ConditionBuilder, cameras: list[Camera]) -> list[Frame]:
        return builder.render_guides(cameras)


class VaeExampleEncoder(ExampleEncoder[VaeModel]):
    """Encodes the targets and the warps as one video, cropped to the layout's aspect ratio."""

    @torch.no_grad()
    def encode_example(
        self, model: VaeModel, rendered: RenderedExample, settings: TrainSettings, seed: int
    ) -> TensorDict:
        segments = self._split_segments(len(rendered.is_fixed), settings)
        return concatenate_rows([self._encode_segment(model, rendered, segment) for segment in segments])

    def _split_segments(self, latent_count: int, settings: TrainSettings) -> list[range]:
        """Return the ranges of latent frames that are each encoded as one video."""
        return [range(latent_count)]

    def _encode_segment(self, model: VaeModel, rendered: RenderedExample, segment: range) -> TensorDict:
        """As in a generated video, the first latent frame is a single fixed image."""
        warp_encoder = model.create_encoder()
        target_encoder = model.create_encoder()
        is_first = [index == segment[0] for index in segment]
        rows = []
        for latent_index in segment:
            indices = list(range(FRAMES_PER_LATENT * latent_index, FRAMES_PER_LATENT * (latent_index + 1)))
            if latent_index == segment[0]:
                indices = indices[-1:] * FRAMES_PER_LATENT
            warps = [rendered.warps[index] for index in indices]
            cameras = [rendered.cameras[index] for index in indices]
            targets = target_encoder(convert_to_layout(model, rendered.targets[indices]))[:, None]
            rows.append(
                encode_geometric_references(model, warps, cameras, warp_encoder) | {"targets": targets}
            )
        return _finish_rows(model, concatenate_rows(rows), rendered, segment, is_first)

    def _crop_targets(
        self, cameras: list[Camera], targets: np.ndarray, layout: Layout
    ) -> tuple[list[Camera], np.ndarray]:
        cameras = [get_cropped_camera(camera, layout) for camera in cameras]
        return cameras, np.stack([crop_to_camera(target, cameras[0]) for target in targets])

    def _render_guides(self, builder: ConditionBuilder, cameras: list[Camera]) -> list[Frame]:
        return []


class WindowedVaeExampleEncoder(VaeExampleEncoder):
    """Encodes each window as its own video, because a window must begin where the VAE stream began."""

    def _split_segments(self, latent_count: int, settings: TrainSettings) -> list[range]:
        stride = settings.sample_length
        length = stride + settings.model.layout.lookahead_gap - 1
        return [
            range(latent_count)[start : start + length]
            for start in range(0, latent_count - stride + 1, stride)
        ]


def concatenate_rows(row_groups: list[TensorDict]) -> TensorDict:
    """Concatenate `row_groups` and empty them, so that only one key at a time is in memory twice."""
    return {name: torch.cat([rows.pop(name) for rows in row_groups]) for name in list(row_groups[0])}


def _copy_guides_to_targets(
    guides: list[Frame], targets: np.ndarray, dynamic_masks: np.ndarray, is_aligned: bool
) -> None:
    """Replace the dynamic pixels of `targets`, and if `is_aligned` all pixels that a photo covers, in place.

    No condition predicts passing traffic, so a small model would average it into a blur.
    """
    for guide, target, mask in zip(guides, targets, dynamic_masks, strict=False):
        mask |= is_aligned & (cv2.resize(guide.seen, target.shape[1::-1]) > 0.5)
        target[mask] = guide.rgb[mask]


def _finish_rows(
    model: VideoModel, rows: TensorDict, rendered: RenderedExample, segment: range, is_fixed: list[bool]
) -> TensorDict:
    """Add the lookahead images, the semantic references and each row's position in `segment`."""
    cameras = rendered.cameras
    last_frames = [FRAMES_PER_LATENT * (index + 1) - 1 for index in segment]
    lookaheads = [Reference("", cameras[frame], rendered.targets[frame], frame) for frame in last_frames]
    rows["lookahead"], rows["lookahead_camera"] = encode_references(model, lookaheads)
    references = [
        encode_semantic_references(model, rendered.references[index], cameras[FRAMES_PER_LATENT * index])
        for index in segment
    ]
    rows |= {name: torch.stack([slots[name] for slots in references]) for name in references[0]}
    rows = {name: value if "camera" in name else value.half() for name, value in rows.items()}
    positions = torch.arange(len(segment))
    return rows | {
        "frames_before": positions,
        "frames_after": positions.flip(0),
        "is_fixed": torch.tensor(is_fixed),
    }


def _sample_pixels(
    layers: Tensor, target_layers: Tensor, settings: DataSettings, generator: torch.Generator
) -> TensorDict:
    """Return P random pixels of each frame, as (T, 4, C, P), or (T, S, 4, C, P) for the targets.

    The full-size guide has detail that the layers lack. Adding the same random detail to the guide and the
    target teaches the decoder to pass it through the gain, and to suppress it under water.
    """
    frame_count, _, height, width = layers.shape
    indices = torch.randint(height * width, (frame_count, 1, settings.pixels), generator=generator).to(
        layers.device
    )
    detail = torch.randn(frame_count, 4, settings.pixels, generator=generator).to(layers.device)
    luma_detail, color_detail = detail.split([1, 3], 1)
    layers = layers.flatten(2).take_along_dim(indices, 2)
    target_layers = target_layers.flatten(2).take_along_dim(indices, 2)
    photo = (layers[:, :3] + _LUMA_DETAIL_STD * luma_detail + _COLOR_DETAIL_STD * color_detail).clamp(0, 1)
    target_layers[:, :3] = (target_layers[:, :3] + photo - layers[:, :3]).clamp(0, 1)
    coordinates = torch.cat([(indices % width + 0.5) / width, (indices // width + 0.5) / height], 1) * 2 - 1
    targets = torch.stack(
        [simulate(name, target_layers[..., None])[..., 0] for name in settings.scenarios], 1
    )
    group_shape = -1, FRAMES_PER_LATENT
    return {
        "pixel_coordinates": coordinates.unflatten(0, group_shape),
        "pixel_layers": layers.unflatten(0, group_shape),
        "pixel_photo": photo.unflatten(0, group_shape),
        "pixel_targets": targets.unflatten(0, group_shape).transpose(1, 2),
    }
