"""Time the geometric render at 832x480, in splats per frame.

Usage: python benchmarks/warp.py
"""

from collections.abc import Callable
from itertools import cycle

import cv2
import numpy as np
from measure import measure_median_ms
from splat_baseline import HEIGHT, WIDTH, measure_splat_ms

from stages.geometry.cameras import PANORAMA_HFOV, Camera, View
from stages.geometry.warp import Renderer
from stages.geometry.warp.layers import compute_grid_shape
from stages.geometry.warp.source_view import SourceView
from stages.synth import City

HFOV = 80.0
FRAME_COUNT = 40


def warp_photo(source: SourceView, camera: Camera) -> np.ndarray:
    """Do the work of one splat: warp one photo, with occlusion, into every pixel of one frame."""
    inverse_depth = source.render_inverse_depth(camera, compute_grid_shape(camera))
    canvas = np.zeros((HEIGHT, WIDTH), np.uint32)
    alpha = cv2.compare(inverse_depth, 0.0, cv2.CMP_GE)
    source.composite_colors(canvas, camera, inverse_depth, alpha, np.zeros(3, np.float32))
    return canvas


def time_operations(views: list[View], cameras: list[Camera]) -> dict[str, float]:
    """Return the median milliseconds of each operation, by label."""

    def measure_frame_ms(render_frame: Callable[[Camera], object]) -> float:
        camera_iterator = cycle(cameras)
        return measure_median_ms(lambda: render_frame(next(camera_iterator)), repeat_count=len(cameras))

    source = SourceView.from_view(views[2])
    single = Renderer(sources=1)
    blended = Renderer()
    return {
        "the warp kernel": measure_frame_ms(lambda camera: warp_photo(source, camera)),
        "a frame from 1 photo": measure_frame_ms(lambda camera: single.render(camera, views)),
        f"a frame from {blended.sources} photos": measure_frame_ms(
            lambda camera: blended.render(camera, views)
        ),
        "preparing a photo, once": measure_median_ms(lambda: SourceView.from_view(views[2]), repeat_count=3),
    }


def main() -> None:
    splat_ms = measure_splat_ms()
    print(f"One splat takes {splat_ms:.1f} ms. The render below runs on one thread.")
    cv2.setNumThreads(1)
    city = City(seed=0, length_m=100)
    cameras = [city.camera(along_m, WIDTH, HEIGHT, HFOV) for along_m in np.linspace(32, 38, FRAME_COUNT)]
    photo_types = ("Pinhole", WIDTH, HEIGHT, HFOV), ("Panoramic", 2048, 1024, PANORAMA_HFOV)
    for photo_type, width, height, hfov in photo_types:
        views = [
            city.render(city.camera(along_m, width, height, hfov)).view(str(along_m))
            for along_m in range(20, 56, 6)
        ]
        print(f"{photo_type} photos, {width}x{height}")
        for label, time_ms in time_operations(views, cameras).items():
            print(f"{label:>26}: {time_ms:6.1f} ms, {time_ms / splat_ms:5.3f} splats")


if __name__ == "__main__":
    main()
