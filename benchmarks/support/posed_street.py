"""Photos of the synthetic city with lens distortion and noisy metadata, and the errors of their poses."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from stages.geometry.cameras import Camera
from stages.store.database import Database
from stages.store.images import save_photo
from stages.store.schema import Photo
from stages.utils.hashing import compute_fingerprint


@dataclass(frozen=True, eq=False)
class SyntheticPhoto:
    photo: Photo
    rgb: np.ndarray
    camera: Camera  # The ground truth.

    def replace_metadata(self, **fields):
        return replace(self, photo=replace(self.photo, **fields))


@dataclass(frozen=True)
class PoseErrors:
    """Each error is the maximum over the posed photos."""

    posed_count: int
    position_m: float  # After the best similarity, because GPS noise limits the absolute accuracy.
    rotation_deg: float  # After the best common rotation.
    tilt_deg: float  # Without alignment.
    scale: float  # The estimated scale divided by the true scale.
    map_m: float  # The horizontal error without alignment.


def render_sequence(city, cameras, date=0, gps_sigma_m=1.0, intrinsics=None):
    """Render one sequence with traffic. Its metadata is a noisy position and the field of view."""
    rng = city.create_rng("fixes", date)
    samples = []
    for rank, camera in enumerate(cameras):
        if intrinsics:
            rgb = _render_distorted(city, camera, date, intrinsics)
            projection = intrinsics.projection
        else:
            rgb = city.render(camera, date, 2 * rank).rgb
            projection = "equirectangular" if camera.is_panorama else "perspective"
        lat, lon, alt = city.frame.to_geodetic(camera.position + rng.normal(0, gps_sigma_m, 3)).tolist()
        photo = Photo(
            id=compute_fingerprint(city.seed, date, rank, vars(camera)),
            name=f"date{date}_{rank}.jpg",
            sequence=f"date{date}",
            rank=rank,
            projection=projection,
            width=camera.width,
            height=camera.height,
            lat=lat,
            lon=lon,
            alt=alt,
            hfov=camera.hfov,
        )
        samples.append(SyntheticPhoto(photo, rgb, camera))
    return samples


def sample_handheld_cameras(city, count, step_m=4.0, size=(640, 480), hfov=70.0, **pose):
    """Return `count` cameras along the street, with noise on the `pose` arguments of `City.camera`."""
    rng = city.create_rng("walk")
    means = {"turn": 0.0, "pitch": 0.0, "roll": 0.0, "right_m": city.style.lane_width_m / 2} | pose
    sigmas = {"turn": 3.0, "pitch": 1.5, "roll": 1.0, "right_m": 0.15}
    return [
        city.camera(
            along_m, *size, hfov, **means | {key: rng.normal(means[key], sigmas[key]) for key in sigmas}
        )
        for along_m in 2 + step_m * (np.arange(count) + rng.uniform(-0.2, 0.2, count))
    ]


def _render_distorted(city, camera, date, intrinsics):
    """Resample a wider pinhole image through OpenCV's distortion model."""
    width = camera.width
    height = camera.height
    focal_px = intrinsics.focal * width
    matrix = np.array([[focal_px, 0, width / 2], [0, focal_px, height / 2], [0, 0, 1]])
    pixels = np.mgrid[:height, :width][::-1].reshape(2, -1).T[None] + 0.5
    model = cv2.fisheye if intrinsics.projection == "fisheye" else cv2
    coefficients = np.array([intrinsics.k1, intrinsics.k2, 0, 0])
    undistorted = model.undistortPoints(pixels, matrix, coefficients).reshape(height, width, 2)
    extent = np.abs(undistorted).max(axis=(0, 1)) * 1.02
    size = np.rint(2 * extent * intrinsics.focal * width).astype(int).tolist()
    pinhole = Camera(camera.rotation, camera.position, *size, 2 * np.degrees(np.arctan(extent[0])))
    coordinates = (undistorted * pinhole.focal + np.array(size) / 2 - 0.5).astype(np.float32)
    return cv2.remap(city.render(pinhole, date).rgb, coordinates, None, cv2.INTER_LINEAR)


def store_photos(root, samples):
    """Add `samples` to the database at `root`, as ingest would."""
    db = Database.create(root)
    for sample in samples:
        save_photo(db, sample.photo.id, sample.rgb)
    db.photos.write_rows(sample.photo for sample in samples)
    db.stages.save_record("ingest", {})
    return db


def measure_pose_errors(db, city, samples):
    """Compare the poses in `db` with the ground truth of those `samples` that have one."""
    poses = {pose.id: pose for pose in db.poses.list_rows()}
    posed = [sample for sample in samples if sample.photo.id in poses]
    true_cameras = [sample.camera for sample in posed]
    cameras = [city.frame.create_camera(poses[sample.photo.id].geo, 1, 1, 90) for sample in posed]
    positions = np.array([camera.position for camera in cameras])
    true_positions = np.array([camera.position for camera in true_cameras])
    rotations = Rotation.from_matrix(
        [true.rotation @ camera.rotation.T for true, camera in zip(true_cameras, cameras, strict=True)]
    )
    aligned = rotations.mean().apply(positions - positions.mean(axis=0))
    centered = true_positions - true_positions.mean(axis=0)
    scale = np.square(aligned).sum() / (aligned * centered).sum()
    return PoseErrors(
        posed_count=len(posed),
        position_m=np.linalg.norm(aligned / scale - centered, axis=1).max(),
        rotation_deg=np.degrees((rotations * rotations.mean().inv()).magnitude().max()),
        tilt_deg=np.degrees(np.arccos(rotations.as_matrix()[:, 2, 2].clip(-1, 1)).max()),
        scale=scale,
        map_m=np.linalg.norm((positions - true_positions)[:, :2], axis=1).max(),
    )
