"""The loading of an example as cameras, target frames and the photos that may condition them."""

from dataclasses import dataclass, field

import numpy as np

from stages.geometry.cameras import Camera, DepthMap, View
from stages.geometry.geodesy import LocalFrame
from stages.geometry.panorama import look, reproject_mask
from stages.grounding import Street
from stages.grounding.keyframes import KeyframeRetriever
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.freeze_frame import arrange_frames
from stages.store.clips import Clip, load_clip
from stages.store.depths import EXACT_FINGERPRINT, load_depth, load_depth_fingerprint
from stages.store.images import load_posed_photo
from stages.train.augmentation import add_depth_noise
from stages.train.examples import Example
from stages.train.settings import TrainSettings

_PHOTO_FPS = 16.0  # Sparse photos have no frame rate. This sets only the speed of their simulated effects.
_MAX_KEYFRAME_GAP = 4  # In latent frames.


@dataclass(frozen=True)
class TargetSequence:
    """The frames that the model learns to generate for one example."""

    cameras: list[Camera]
    targets: np.ndarray  # (F, H, W, 3) uint8
    dynamic_masks: np.ndarray  # (F, H, W) the pixels that do not show the static street
    fps: float
    builder: ConditionBuilder | None  # None for a video without references.
    fixed_cameras: set[Camera] = field(default_factory=set)  # The keyframes whose latents the model receives.
    lead_in: int = 0  # The number of copies of the first frame that precede it.


def load_target_sequence(
    example: Example, settings: TrainSettings, rng: np.random.Generator
) -> TargetSequence:
    """Load `example`, with noise from `rng` on the depth of synthetic references."""
    pair = example.pair
    layout = settings.model.layout
    # Simulated effects are fixed to the local frame, so a random origin gives each pair other waves and
    # clouds.
    frame = LocalFrame(*np.add([pair.poses[0].lat, pair.poses[0].lon], rng.normal(0, 1e-3, 2)).tolist())
    noise_strength = settings.data.depth_damage * rng.uniform(0, 2)
    builder = _create_builder(example, frame, layout, noise_strength) if pair.references else None
    if not pair.clip:
        return _load_photo_sequence(example, frame, layout, builder)
    clip = load_clip(example.db, pair.clip)
    height, width = clip.rgb.shape[1:3]
    cameras = [frame.create_camera(pose, width, height, pair.hfov) for pose in pair.poses]
    if settings.model.task == "interpolator":
        return _create_keyframe_sequence(clip, cameras, layout, noise_strength, rng)
    return TargetSequence(
        cameras=cameras, targets=clip.rgb, dynamic_masks=clip.moving, fps=clip.info.fps, builder=builder
    )


def _create_builder(
    example: Example, frame: LocalFrame, layout: Layout, noise_strength: float
) -> ConditionBuilder:
    """Restrict retrieval to the references of the pair."""
    db = example.db

    def load_noisy_depth(photo_id: str) -> DepthMap:
        depth = load_depth(db, photo_id)
        if load_depth_fingerprint(db, photo_id) != EXACT_FINGERPRINT:
            return depth
        return add_depth_noise(
            depth, noise_strength, np.random.default_rng([example.seed, int(photo_id, 16)])
        )

    street = Street(
        db, frame, allow=set(example.pair.references).__contains__, depth=load_noisy_depth, traffic=None
    )
    return ConditionBuilder(street, layout)


def _create_keyframe_sequence(
    clip: Clip, cameras: list[Camera], layout: Layout, noise_strength: float, rng: np.random.Generator
) -> TargetSequence:
    """Condition `clip` on a few of its own frames. Each interpolation method gets half of the sequences."""
    max_gap = min(_MAX_KEYFRAME_GAP, (len(cameras) - 2) // FRAMES_PER_LATENT)
    stride = 1 + FRAMES_PER_LATENT * int(rng.integers(1, max_gap + 1))
    views = {}
    for index in range(0, len(cameras), stride):
        distance = clip.distance[index]
        depth = DepthMap(
            distance=distance,
            confidence=np.ones_like(distance),
            usable=np.ones(distance.shape, bool),
            ground=clip.ground[index],
        )
        views[index] = View(
            str(index), cameras[index], clip.rgb[index], add_depth_noise(depth, noise_strength, rng)
        )
    use_freeze_frame = rng.random() < 0.5
    order, builder = arrange_frames(
        KeyframeRetriever(cameras, views), "freeze" if use_freeze_frame else "concat", layout
    )
    return TargetSequence(
        cameras=[cameras[index] for index in order],
        targets=clip.rgb[order],
        dynamic_masks=clip.moving[order],
        fps=clip.info.fps,
        builder=builder,
        fixed_cameras={cameras[index] for index in views} if use_freeze_frame else set(),
        lead_in=FRAMES_PER_LATENT - 1,
    )


def _load_photo_sequence(
    example: Example, frame: LocalFrame, layout: Layout, builder: ConditionBuilder | None
) -> TargetSequence:
    """Repeat each target photo to fill one latent frame."""
    db = example.db
    pair = example.pair
    cameras = []
    images = []
    masks = []
    for photo_id, pose in zip(pair.targets, pair.poses, strict=True):
        camera = frame.create_camera(pose, layout.width, layout.height, pair.hfov)
        source_camera, rgb = load_posed_photo(db, db.photos[photo_id], db.poses[photo_id], frame)
        cameras += [camera] * FRAMES_PER_LATENT
        images += [look(rgb, source_camera, camera)] * FRAMES_PER_LATENT
        masks += [reproject_mask(~load_depth(db, photo_id).usable, source_camera, camera)] * FRAMES_PER_LATENT
    return TargetSequence(
        cameras=cameras,
        targets=np.stack(images),
        dynamic_masks=np.stack(masks),
        fps=_PHOTO_FPS,
        builder=builder,
    )
