"""View interpolation between keyframes, by the paper's intermittent freeze-frame or by its baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from stages.geometry.cameras import Frame
from stages.grounding.keyframes import KeyframeRetriever
from stages.model.config import FRAMES_PER_LATENT, Layout
from stages.model.video_model import VideoModel
from stages.rollout.autoregressive import generate_frames
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.options import SamplingOptions, get_unprompted_pixel_count

InterpolationMethod = Literal["freeze", "concat"]

_FPS = 16


def arrange_frames(
    keyframes: KeyframeRetriever,
    method: InterpolationMethod,
    layout: Layout,
    guides: Sequence[Frame] | None = None,
) -> tuple[list[int], ConditionBuilder]:
    """Return the indices of `keyframes.cameras` in the network's input order, and their builder.

    The `method` "freeze" is the intermittent freeze-frame: each keyframe is repeated to fill a latent frame.
    The chunk schedule already repeats frame 0. The baseline "concat" supplies each keyframe once, in the
    channels of the warp. `guides` may supply the render of each camera.
    """
    cameras = keyframes.cameras
    guides_by_camera = None if guides is None else dict(zip(cameras, guides, strict=True))
    if method == "concat":
        order = list(range(len(cameras)))
        warp_images = {cameras[index]: image for index, image in keyframes.images.items()}
    else:
        repeated = keyframes.images.keys() - {0}
        order = [
            index
            for index in range(len(cameras))
            for _ in range(FRAMES_PER_LATENT if index in repeated else 1)
        ]
        if any(order.index(index) % FRAMES_PER_LATENT != 1 for index in repeated):
            raise ValueError(
                f"Keyframes must begin at frame 0 and have a multiple of {FRAMES_PER_LATENT} frames "
                "between them"
            )
        warp_images = {}
    return order, ConditionBuilder(keyframes, layout, warp_images=warp_images, guides=guides_by_camera)


def interpolate_keyframes(
    model: VideoModel,
    keyframes: KeyframeRetriever,
    method: InterpolationMethod,
    seed: int = 0,
    guides: Sequence[Frame] | None = None,
) -> Iterator[np.ndarray]:
    """Yield one uint8 frame (H, W, 3) for each of `keyframes.cameras`, as in `arrange_frames`."""
    order, builder = arrange_frames(keyframes, method, model.config.layout, guides)
    fixed_images = keyframes.images if method == "freeze" else {}
    options = SamplingOptions(
        get_text=lambda _: model.no_prompt[None],
        fps=_FPS,
        seed=seed,
        fixed_frames={keyframes.cameras[index]: image for index, image in fixed_images.items()},
        decoder_pixel_count=get_unprompted_pixel_count(model.config),
    )
    frames = generate_frames(model, builder, [keyframes.cameras[index] for index in order], options)
    return (
        frame
        for index, previous, frame in zip(order, [-1, *order], frames, strict=False)
        if index != previous
    )
