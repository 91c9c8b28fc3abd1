"""Time eight pinhole views of a panorama that is 5760 pixels wide, against py360convert.

Usage: python benchmarks/panorama.py
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import py360convert
from measure import measure_median_ms
from splat_baseline import HEIGHT, WIDTH

from stages.geometry.cameras import PANORAMA_HFOV, Camera, compute_rotation
from stages.geometry.panorama import look

HFOV = 90.0
VFOV = math.degrees(2 * math.atan(math.tan(math.radians(HFOV / 2)) * HEIGHT / WIDTH))


def render_with_swm(rgb: np.ndarray, yaw: float) -> np.ndarray:
    source = Camera(compute_rotation(0), np.zeros(3), rgb.shape[1], rgb.shape[0], PANORAMA_HFOV)
    return look(rgb, source, Camera(compute_rotation(yaw), np.zeros(3), WIDTH, HEIGHT, HFOV))


def render_with_py360convert(rgb: np.ndarray, yaw: float) -> np.ndarray:
    return py360convert.e2p(rgb, (HFOV, VFOV), yaw, 0, (HEIGHT, WIDTH))


def measure_views_ms(render_view: Callable[[float], np.ndarray], yaw_step: float) -> float:
    """Time eight views. Each repetition adds `yaw_step` degrees, so only 0 can reuse sampling maps."""
    first_yaws = count(-180.0, yaw_step)

    def render_views() -> list[np.ndarray]:
        first_yaw = next(first_yaws)
        return [render_view(first_yaw + offset) for offset in range(0, 360, 45)]

    return measure_median_ms(render_views, repeat_count=7)


def main() -> None:
    rgb = np.random.default_rng(0).integers(0, 256, (2880, 5760, 3), np.uint8)
    print(f"Eight {WIDTH}x{HEIGHT} views of {HFOV:.0f} degrees")
    for label, yaw_step in ("the same yaws", 0.0), ("new yaws", 1.7):
        swm_ms = measure_views_ms(partial(render_with_swm, rgb), yaw_step)
        baseline_ms = measure_views_ms(partial(render_with_py360convert, rgb), yaw_step)
        speedup = baseline_ms / swm_ms
        print(f"{label:>14}: {swm_ms:6.1f} ms, py360convert {baseline_ms:6.1f} ms, {speedup:4.1f}x faster")


if __name__ == "__main__":
    main()
