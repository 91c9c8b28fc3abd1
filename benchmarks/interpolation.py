"""Score the three methods of `swm interpolate` on the frames between the keyframes of unseen synthetic clips.

Usage: python benchmarks/interpolation.py [MODEL]
"""

import sys

import numpy as np

from stages.evaluate.metrics.image import compute_psnr, compute_ssim
from stages.geometry.cameras import View
from stages.geometry.warp import Renderer
from stages.grounding import render_path
from stages.grounding.keyframes import KeyframeRetriever
from stages.model.loading.checkpoint import load_model
from stages.model.video_model import VideoModel
from stages.rollout.freeze_frame import interpolate_keyframes
from stages.synth import City
from stages.synth.trajectories import TRAJECTORY_TYPES, sample_clip_cameras
from stages.train.augmentation import add_depth_noise

FIRST_SEED = 1001  # No bundled model was trained on this seed or the following ones.
FRAME_COUNT = 40
KEYFRAME_INTERVAL = 13
FPS = 16
SIZE = 320, 180


def score_clip(model: VideoModel, seed: int, trajectory_type: str) -> dict[str, np.ndarray]:
    """Return the mean PSNR and SSIM of each method on one clip, whose keyframes have noisy depth."""
    city = City(seed, 60)
    times_s = np.arange(FRAME_COUNT) / FPS
    cameras = sample_clip_cameras(city, trajectory_type, city.create_rng("clip"), times_s, SIZE)
    targets = list(city.film(cameras, FPS, traffic=1))
    views = {}
    for index in range(0, FRAME_COUNT, KEYFRAME_INTERVAL):
        depth = add_depth_noise(targets[index].depth, 1.0, city.create_rng("damage", index))
        views[index] = View(str(index), cameras[index], targets[index].rgb, depth)
    keyframes = KeyframeRetriever(cameras, views)
    videos = {method: interpolate_keyframes(model, keyframes, method) for method in ("freeze", "concat")}
    videos["render"] = (frame.rgb for frame in render_path(keyframes, cameras, Renderer()))
    scores = {}
    for method, video in videos.items():
        pairs = [(rgb, targets[index].rgb) for index, rgb in enumerate(video) if index not in views]
        scores[method] = np.mean([(compute_psnr(*pair), compute_ssim(*pair)) for pair in pairs], axis=0)
    return scores


def main(model_name: str) -> None:
    model = load_model(model_name, "interpolator")
    clips = [
        score_clip(model, seed, trajectory_type)
        for seed, trajectory_type in enumerate(3 * TRAJECTORY_TYPES, FIRST_SEED)
    ]
    for method in clips[0]:
        psnr, ssim = np.mean([scores[method] for scores in clips], axis=0)
        gains_db = np.array([scores[method][0] - scores["render"][0] for scores in clips])
        standard_error = gains_db.std(ddof=1) / np.sqrt(len(gains_db))
        print(
            f"{method:7} {psnr:.2f} dB / {ssim:.3f}; "
            f"{gains_db.mean():+.2f} ± {standard_error:.2f} dB against the render"
        )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "interpolator")
