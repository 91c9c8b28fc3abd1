"""Measure the pose errors on synthetic cities. Each error is the maximum over all photos and cities.

Usage: python -m benchmarks.pose_accuracy [CITIES]
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial

from benchmarks.support.posed_street import (
    SyntheticPhoto,
    measure_pose_errors,
    render_sequence,
    sample_handheld_cameras,
    store_photos,
)
from stages.depth import DepthSettings
from stages.depth.estimation import update_poses
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.geometry.cameras import PANORAMA_HFOV
from stages.synth import City
from stages.synth.trajectories import sample_panorama_cameras

GPS_SIGMA_M = 3
PHOTO_COUNT = 14
BARREL = CameraIntrinsics("perspective", 0.596, -0.2, 0.05)
FISHEYE = CameraIntrinsics("fisheye", 0.458, 0.03)


def render_panoramas(city: City) -> list[SyntheticPhoto]:
    return [
        sample
        for date in (0, 1)
        for sample in render_sequence(city, sample_panorama_cameras(city, date, 2048, 8), date, GPS_SIGMA_M)
    ]


def render_tilted_panoramas(city: City) -> list[SyntheticPhoto]:
    cameras = sample_handheld_cameras(city, 8, 7, (1536, 768), PANORAMA_HFOV, turn=130, pitch=14, roll=-20)
    return render_sequence(city, cameras, 0, GPS_SIGMA_M)


def render_photos(
    city: City, intrinsics: CameraIntrinsics | None = None, **camera_options: object
) -> list[SyntheticPhoto]:
    cameras = sample_handheld_cameras(city, PHOTO_COUNT, **camera_options)
    return render_sequence(city, cameras, 0, GPS_SIGMA_M, intrinsics)


def render_two_dates(city: City) -> list[SyntheticPhoto]:
    later_cameras = sample_handheld_cameras(city, 12, 4.6, right_m=0.5)
    return render_photos(city) + render_sequence(city, later_cameras, 1, GPS_SIGMA_M)


def render_uncalibrated_photos(city: City) -> list[SyntheticPhoto]:
    return [sample.replace_metadata(hfov=None) for sample in render_photos(city, hfov=95)]


# By label: the length of the street in meters, and the function that renders its photos.
CASES: dict[str, tuple[float, Callable[[City], list[SyntheticPhoto]]]] = {
    "Panoramas, two dates": (56, render_panoramas),
    "Panoramas tilted by 24 degrees": (60, render_tilted_panoramas),
    "Photos, two dates": (60, render_two_dates),
    "Barrel distortion": (60, partial(render_photos, intrinsics=BARREL, hfov=80)),
    "Fisheye": (60, partial(render_photos, intrinsics=FISHEYE, size=(800, 450), hfov=125)),
    "No focal length": (60, render_uncalibrated_photos),
}


def main(city_count: int) -> None:
    print("| With 3 m of GPS noise | Posed | Position, m | Rotation, deg | Tilt, deg | Scale | Map, m |")
    print("|---" * 7 + "|")
    for label, (length_m, render_samples) in CASES.items():
        city_errors = []
        photo_count = 0
        for seed in range(city_count):
            city = City(seed, length_m)
            samples = render_samples(city)
            photo_count += len(samples)
            with tempfile.TemporaryDirectory() as root:
                db = store_photos(root, samples)
                update_poses(db, DepthSettings())
                city_errors.append(measure_pose_errors(db, city, samples))
        cells = [
            label,
            f"{sum(errors.posed_count for errors in city_errors)} of {photo_count}",
            f"{max(errors.position_m for errors in city_errors):.2f}",
            f"{max(errors.rotation_deg for errors in city_errors):.2f}",
            f"{max(errors.tilt_deg for errors in city_errors):.2f}",
            f"{max(abs(errors.scale - 1) for errors in city_errors):.0%}",
            f"{max(errors.map_m for errors in city_errors):.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2)
