"""Selection of stored photos, and their conversion to the pinhole frames of the format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field

from stages.errors import InputError
from stages.exchange.format import METADATA_FILE, SKY_DEPTH_M, ExportMetadata
from stages.geometry.cameras import PANORAMA_HFOV, Camera, View, compute_angles, compute_rotation
from stages.geometry.framing import get_cropped_camera, resample_depth
from stages.geometry.geodesy import LocalFrame
from stages.geometry.panorama import look
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_posed_photo
from stages.store.schema import Photo
from stages.store.spatial_index import MIN_METERS_PER_DEGREE
from stages.utils.progress import track_progress
from stages.utils.serialization import write_array, write_json
from stages.utils.settings import Settings
from stages.utils.threading import get_thread_count, map_in_threads

MAX_FRAMES = 100_000
"""The limit for one export, because the format puts all frames in one directory."""

_PANORAMA_VIEW_YAWS = range(0, 360, 45)
_PANORAMA_VIEW_HFOV = 90.0


class Area(Settings):
    """The circle on the map whose photos are exported."""

    lat: float = Field(ge=-90, le=90)  # The latitude of the center, in degrees.
    lon: float = Field(ge=-180, le=180)  # The longitude of the center, in degrees.
    radius: float = Field(gt=0, le=100_000)  # The radius, in meters.


def select_photos(db: Database, area: Area | None) -> list[Photo]:
    """Return the posed photos of `db` in `area`, or all of them, in capture order."""
    ids = []
    frame_count = 0
    for id, lat, lon, hfov in db.poses.iter_columns("id", "lat", "lon", "hfov"):
        if area and not _is_in_area(area, lat, lon):
            continue
        ids.append(id)
        frame_count += len(_PANORAMA_VIEW_YAWS) if hfov == PANORAMA_HFOV else 1
        if frame_count > MAX_FRAMES:
            raise InputError(
                f"An export contains at most {MAX_FRAMES:,} frames. "
                "Select an area with --lat, --lon and --radius."
            )
    if not ids:
        raise InputError(f"No photo in {db.root} has a pose{' in that area' if area else ''}.")
    return sorted(db.photos.find_rows("id", ids), key=lambda photo: (photo.sequence, photo.rank))


def write_frames(db: Database, photos: list[Photo], directory: Path, size: tuple[int, int]) -> int:
    """Write `photos` to `directory` as frames of `size` (width, height), and return the number of frames."""
    first_pose = db.poses[photos[0].id]
    local_frame = LocalFrame(first_pose.lat, first_pose.lon)
    credits: dict[str, tuple[str, str]] = {}

    def iter_calls() -> Iterator[tuple[Path, str, View, Camera]]:
        for photo in track_progress(photos, "Exporting"):
            photo_camera, rgb = load_posed_photo(db, photo, db.poses[photo.id], local_frame)
            view = View(photo.id, photo_camera, rgb, load_depth(db, photo.id))
            for camera in _create_frame_cameras(photo_camera, size):
                name = f"{len(credits):07}"
                credits[name] = photo.author, photo.licence
                yield directory, name, view, camera

    thread_count = get_thread_count()
    for _ in map_in_threads(_write_frame, iter_calls(), thread_count, buffer_size=2 * thread_count):
        pass
    metadata = ExportMetadata(lat=local_frame.lat, lon=local_frame.lon, credits=credits)
    write_json(directory / METADATA_FILE, metadata)
    return len(credits)


def _is_in_area(area: Area, lat: float, lon: float) -> bool:
    """The latitude alone excludes most of a city, and is much faster to test."""
    if abs(lat - area.lat) * MIN_METERS_PER_DEGREE > area.radius:
        return False
    return bool(np.linalg.norm(LocalFrame(area.lat, area.lon).to_local(lat, lon)) <= area.radius)


def _create_frame_cameras(photo_camera: Camera, size: tuple[int, int]) -> list[Camera]:
    """Return eight horizontal views of a panorama, or the widest crop of a pinhole photo."""
    heading = compute_angles(photo_camera.rotation)[0]
    cameras = [
        Camera(compute_rotation(heading + yaw), photo_camera.position, *size, _PANORAMA_VIEW_HFOV)
        for yaw in _PANORAMA_VIEW_YAWS
    ]
    return cameras if photo_camera.is_panorama else [get_cropped_camera(photo_camera, cameras[0])]


def _write_frame(directory: Path, name: str, view: View, camera: Camera) -> None:
    distance, valid_mask = resample_depth(view, camera)
    arrays = {
        "depth": np.minimum(distance * camera.compute_rays()[..., 2], np.float32(SKY_DEPTH_M)) * valid_mask,
        "intrinsics": camera.intrinsic_matrix,
        "extrinsics": np.column_stack([camera.rotation.T, -camera.position @ camera.rotation]),
    }
    for subdirectory in "images", *arrays:
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for subdirectory, array in arrays.items():
        write_array(directory / subdirectory / f"{name}.npy", array)
    image = Image.fromarray(look(view.rgb, view.camera, camera))
    image.save(directory / "images" / f"{name}.jpg", quality=95, subsampling=0)
