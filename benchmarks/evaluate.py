"""Measure the CPU time of each metric on one 832x480 frame, and of scikit-image's SSIM for comparison.

Usage: python benchmarks/evaluate.py
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from measure import time_warm_call
from skimage.metrics import structural_similarity

from stages.evaluate.cases import FrameGeometry, GroundTruth
from stages.evaluate.metrics.dynamic_masks import load_detr
from stages.evaluate.metrics.image import (
    compute_flicker,
    compute_frechet_distance,
    compute_psnr,
    compute_ssim,
)
from stages.evaluate.metrics.networks import load_dinov2
from stages.evaluate.metrics.pose import CameraLocalizer
from stages.synth import City


def print_cpu_time(label: str, function: Callable[[], object]) -> None:
    print(f"{label}: {1000 * time_warm_call(function, time.process_time):.0f} ms of CPU")


def main() -> None:
    city = City(0)
    device = torch.device("cpu")
    cameras = [city.camera(along_m, 832, 480, 80) for along_m in (30, 30.3)]
    target, predicted = (city.render(camera, 0, 1) for camera in cameras)
    geometry = FrameGeometry(
        distance=target.distance, valid_mask=np.ones_like(target.moving), dynamic_mask=target.moving
    )
    localizer = CameraLocalizer(cameras[:1], [GroundTruth(target.rgb, lambda: geometry)])
    images = predicted.rgb, target.rgb
    print_cpu_time("PSNR", partial(compute_psnr, *images))
    print_cpu_time("SSIM", partial(compute_ssim, *images))
    print_cpu_time("SSIM by scikit-image", partial(structural_similarity, *images, channel_axis=2))
    print_cpu_time("Flicker", partial(compute_flicker, target.rgb, predicted.rgb))
    print_cpu_time("Pose", partial(localizer.estimate_camera, predicted.rgb, 0))
    print_cpu_time("DINOv2 features", partial(load_dinov2(device), [predicted.rgb]))
    print_cpu_time("DETR mask", partial(load_detr(device), predicted.rgb))
    feature_sets = np.random.default_rng(0).normal(size=(2, 4000, 384))
    print_cpu_time("Fréchet distance of 4,000 x 384", partial(compute_frechet_distance, *feature_sets))


if __name__ == "__main__":
    main()
