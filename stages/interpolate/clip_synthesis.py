"""The synthesis of a clip's frames from its keyframes."""

from functools import lru_cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

from stages.geometry.geodesy import LocalFrame
from stages.geometry.warp import Renderer
from stages.grounding import Street, compute_max_useful_width, render_path
from stages.grounding.keyframes import KeyframeRetriever
from stages.interpolate.clip_planning import ClipSpec
from stages.interpolate.settings import InterpolateSettings
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, save_clip
from stages.store.database import Database

if TYPE_CHECKING:
    from stages.model.video_model import VideoModel


@lru_cache(maxsize=1)
def load_interpolator(name: str, device: str, model_version: str) -> "VideoModel":
    """Load the model `name` on `device`, once per process. `model_version` only invalidates the cache."""
    # Torch takes seconds to import, and the method "render" does not need it.
    from stages.model.loading.checkpoint import load_model
    from stages.model.tensors import choose_device

    return load_model(name, "interpolator").to(choose_device(device))


def synthesize_clips(
    db: Database, specs: dict[str, ClipSpec], settings: InterpolateSettings, model_version: str
) -> list[str]:
    """Synthesize and store the clips in `specs`, which is keyed by clip id, and return their ids."""
    for id, spec in specs.items():
        save_clip(db, _synthesize_clip(db, id, spec, settings, model_version))
    return list(specs)


def _synthesize_clip(
    db: Database, id: str, spec: ClipSpec, settings: InterpolateSettings, model_version: str
) -> Clip:
    frame = LocalFrame(spec.poses[0].lat, spec.poses[0].lon)
    cameras = spec.interpolate_cameras(frame, settings.size)
    photo_hfovs = np.array([db.poses[photo_id].hfov for photo_id in spec.photo_ids])
    max_width = compute_max_useful_width(cameras[0].focal, photo_hfovs)
    street = Street(db, frame, max_width=max_width, traffic=None)
    views = dict(zip(spec.keyframe_indices, map(street.load_view, spec.photo_ids), strict=True))
    keyframes = KeyframeRetriever(cameras, views)
    renders = list(render_path(keyframes, cameras, Renderer()))
    if settings.method == "render":
        rgb = np.stack([render.rgb for render in renders])
    else:
        from stages.rollout.freeze_frame import interpolate_keyframes  # It imports torch.

        model = load_interpolator(settings.model, settings.device, model_version)
        rgb = np.stack(list(interpolate_keyframes(model, keyframes, settings.method, settings.seed, renders)))
    rgb[spec.keyframe_indices] = [keyframes.images[index] for index in spec.keyframe_indices]
    distance = np.stack(
        [cv2.resize(render.distance, settings.size, interpolation=cv2.INTER_NEAREST) for render in renders]
    )
    info = ClipInfo(
        id=id,
        trajectory_type=INTERPOLATED,
        time=spec.start_time,
        fps=settings.fps,
        hfov=spec.hfov,
        caption="",
        poses=[frame.to_geo_pose(camera) for camera in cameras],
    )
    return Clip(
        info=info,
        rgb=rgb,
        distance=distance,
        moving=np.zeros(distance.shape, bool),
        ground=np.stack([render.ground for render in renders]),
    )
