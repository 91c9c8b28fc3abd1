"""Measure the accuracy and the CPU time of dense depth on the synthetic city.

Usage: python benchmarks/depth.py
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stages import stereo
from stages.geometry.cameras import Camera, DepthMap
from stages.store.database import Database
from stages.store.images import save_photo
from stages.store.schema import Photo, Pose
from stages.synth import City, RenderedFrame
from stages.synth.trajectories import sample_panorama_cameras

SEEDS = range(10, 14)
LENGTH_M = 24
MAX_DISTANCE_M = 50
MAX_RELATIVE_ERROR = 0.1
MIN_RAISED_HEIGHT_M = 0.3


class RenderArguments(NamedTuple):
    camera: Camera
    date: int
    traffic: int


class DepthScores(NamedTuple):
    """The scores of static pixels within MAX_DISTANCE_M, for one photo or as means."""

    accuracy: float  # The fraction of pixels within MAX_RELATIVE_ERROR.
    raised_accuracy: float  # The same, for pixels above the road.
    sky_iou: float
    height_error_m: float  # The error of the camera's height above the ground.


def create_panorama_sequences(city: City) -> list[list[Camera]]:
    """Return the cameras that `swm synth` uses: two dates, with a panorama every 8 m."""
    return [sample_panorama_cameras(city, date, 2048, 8.0) for date in range(2)]


def create_dashcam_sequences(city: City) -> list[list[Camera]]:
    return [[city.camera(along_m, 1024, 576, 80) for along_m in range(0, LENGTH_M, 4)]]


def store_sequences(db: Database, city: City, sequences: list[list[Camera]]) -> dict[str, RenderArguments]:
    """Render one sequence per date into `db` with true poses, and return the arguments by photo id."""
    arguments_by_id = {}
    for date, cameras in enumerate(sequences):
        for rank, camera in enumerate(cameras):
            photo_id = f"{date:02}{rank:02}"
            geo_pose = city.frame.to_geo_pose(camera)
            photo = Photo(
                id=photo_id,
                name=photo_id,
                sequence=f"date{date}",
                rank=rank,
                projection="equirectangular" if camera.is_panorama else "perspective",
                width=camera.width,
                height=camera.height,
                lat=geo_pose.lat,
                lon=geo_pose.lon,
            )
            db.photos.write_rows([photo])
            db.poses.write_rows([Pose(photo_id, "given", **vars(geo_pose), hfov=camera.hfov)])
            arguments_by_id[photo_id] = RenderArguments(camera, date, traffic=2 * rank)
            save_photo(db, photo_id, city.render(*arguments_by_id[photo_id]).rgb)
    return arguments_by_id


def score_depth(depth: DepthMap, target: RenderedFrame) -> DepthScores:
    is_scored = (target.distance < MAX_DISTANCE_M) & ~target.moving
    is_accurate = np.abs(depth.distance[is_scored] / target.distance[is_scored] - 1) < MAX_RELATIVE_ERROR
    points = target.camera.unproject_distances(np.minimum(target.distance, MAX_DISTANCE_M))[is_scored]
    is_sky = np.isinf(depth.distance)
    is_true_sky = np.isinf(target.distance)
    return DepthScores(
        accuracy=is_accurate.mean(),
        raised_accuracy=is_accurate[points[:, 2] > MIN_RAISED_HEIGHT_M].mean(),
        sky_iou=(is_sky & is_true_sky).sum() / (is_sky | is_true_sky).sum(),
        height_error_m=abs(depth.ground[3] - target.ground[3]),
    )


def measure_city(city: City, sequences: list[list[Camera]]) -> tuple[DepthScores, float]:
    """Return the mean scores of the photos from `sequences`, and the CPU seconds per photo."""
    with tempfile.TemporaryDirectory() as root:
        db = Database.create(Path(root))
        arguments_by_id = store_sequences(db, city, sequences)
        start = time.process_time()
        depths = dict(stereo.estimate(db, arguments_by_id, stereo.StereoSettings()))
        cpu_s = time.process_time() - start
    scores = []
    for photo_id, (camera, date, traffic) in arguments_by_id.items():
        depth = depths[photo_id]
        target = city.render(camera.resize(*depth.distance.shape[::-1]), date, traffic)
        scores.append(score_depth(depth, target))
    return DepthScores(*np.mean(scores, axis=0)), cpu_s / len(scores)


def main() -> None:
    cities = [City(seed, LENGTH_M) for seed in SEEDS]
    measure_city(cities[0], [create_dashcam_sequences(cities[0])[0][:2]])  # This compiles the kernels.
    rigs = {"panoramas": create_panorama_sequences, "dashcam": create_dashcam_sequences}
    for rig, create_sequences in rigs.items():
        scores, cpu_s = zip(*(measure_city(city, create_sequences(city)) for city in cities), strict=True)
        mean = DepthScores(*np.mean(scores, axis=0))
        min_accuracy = min(city_scores.accuracy for city_scores in scores)
        print(
            f"{rig}: {mean.accuracy:.1%} within 10% (worst city {min_accuracy:.1%}), "
            f"{mean.raised_accuracy:.1%} above the road, sky IoU {mean.sky_iou:.3f}, "
            f"camera height error {mean.height_error_m:.3f} m, {np.mean(cpu_s):.2f} CPU-seconds per photo"
        )


if __name__ == "__main__":
    main()
