"""The photos of a COLMAP or OpenSfM reconstruction as a source, with its poses and calibrations."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base

from stages.errors import InputError
from stages.formats.values import normalize_text
from stages.geometry.cameras import PANORAMA_HFOV, Camera
from stages.geometry.geodesy import EARTH_RADIUS_M, GeoPose, LocalFrame
from stages.ingest.image_decoding import open_image
from stages.ingest.metadata.sidecars import SidecarEntry, match_entries
from stages.ingest.settings import IngestSettings
from stages.ingest.source import (
    MALFORMED_RECORD_ERRORS,
    Capture,
    Skipped,
    Tags,
    UnusableImageError,
    describe_error,
)
from stages.ingest.source_settings import RECONSTRUCTION_FIELDS, create_settings_record, load_source_settings
from stages.ingest.sources.filesystem import FilesystemSource
from stages.ingest.sources.gps_alignment import SimilarityTransform, align_to_fixes, compute_median_radius
from stages.ingest.sources.photo_directory import PhotoDirectory
from stages.ingest.sources.sfm_formats import RegisteredImage, SfmModel, read_colmap, read_opensfm
from stages.ingest.undistortion import ROTATION_90_CLOCKWISE
from stages.store.database import Database
from stages.store.schema import SourceSettings
from stages.utils.hashing import compute_fingerprint

log = logging.getLogger(__name__)

_ROTATION_COUNTS = {6: 1, 3: 2, 8: 3}  # Clockwise rotations by 90 degrees, by EXIF orientation.
_MIRRORED_ORIENTATIONS = 2, 4, 5, 7
_MIN_FIX_COUNT = 3
_MIN_FIX_RADIUS_M = 3.0
_ORIGIN_HINT = "If the model is in east-north-up meters, pass --origin LAT,LON,ALT."


@dataclass(frozen=True, eq=False)
class _MatchedPhoto:
    """A registered image and its file."""

    directory: PhotoDirectory
    file_name: str
    image: RegisteredImage  # It describes the upright photo.

    def create_capture(self, overrides: Tags | None = None) -> Capture:
        return self.directory.create_capture(self.file_name, overrides)


@dataclass(frozen=True, eq=False)
class ReconstructionSource:
    """The photos of one model, with geo-referenced poses."""

    photos: list[_MatchedPhoto]
    poses: list[GeoPose]
    skipped: list[Skipped]
    settings_records: list[SourceSettings]

    def __len__(self) -> int:
        return len(self.skipped) + len(self.photos)

    def __iter__(self) -> Iterator[Capture | Skipped]:
        yield from self.skipped
        for photo, pose in zip(self.photos, self.poses, strict=True):
            calibration = photo.image.calibration
            tags = Tags(
                **vars(pose),
                hfov=calibration.pinhole_camera.hfov if calibration else PANORAMA_HFOV,
                projection="perspective" if calibration else "equirectangular",
            )
            try:
                yield replace(photo.create_capture(tags), calibration=calibration, posed=True)
            except UnusableImageError as error:
                yield Skipped(normalize_text(photo.directory.prefix + photo.file_name), str(error))


def open_reconstruction(
    path: Path, settings: IngestSettings, db: Database | None = None
) -> list[ReconstructionSource]:
    """Return one source per model in `path`, a COLMAP model directory or an OpenSfM reconstruction.json.

    A model without an origin is aligned to the GPS fixes of its photos. If `settings.origin` is not set, it
    takes the value that `db` remembers for `path`.
    """
    settings_key = compute_fingerprint("reconstruction", path.resolve())
    settings = load_source_settings(db, settings_key, settings)
    settings_record = create_settings_record(settings_key, settings, RECONSTRUCTION_FIELDS)
    try:
        models = [read_colmap(path)] if path.is_dir() else read_opensfm(path)
    except (*MALFORMED_RECORD_ERRORS, OSError, RecursionError) as error:
        raise InputError(f"Cannot read the reconstruction {path}: {describe_error(error)}.") from error
    image_directory = settings.images or _find_image_directory(path)
    if not image_directory.is_dir():
        raise InputError(f"--images {image_directory} is not a directory.")
    filesystem = FilesystemSource.open(image_directory, settings.encoding)
    filesystem.validate_sidecars()
    sources = []
    for model in models:
        photos, skipped = _match_photos(path, model, filesystem)
        poses = _compute_geo_poses(path, photos, settings.origin or model.origin) if photos else []
        sources.append(
            ReconstructionSource(
                photos=photos, poses=poses, skipped=skipped, settings_records=[settings_record]
            )
        )
    return sources


def _find_image_directory(model_path: Path) -> Path:
    for directory in model_path.resolve(), *model_path.resolve().parents[:2]:
        if (directory / "images").is_dir():
            return directory / "images"
    raise InputError(f"There is no directory images/ near {model_path}. Pass its photos as --images.")


def _match_photos(
    model_path: Path, model: SfmModel, filesystem: FilesystemSource
) -> tuple[list[_MatchedPhoto], list[Skipped]]:
    files = {
        directory.prefix + name: (directory, name)
        for directory in filesystem.directories
        for name in directory.list_photo_names()
    }
    images = {f"{model_path.name} image {index}": image for index, image in enumerate(model.images, start=1)}
    entries = (SidecarEntry(image.name, location) for location, image in images.items())
    matches, skipped = match_entries(entries, files)
    photos = []
    for relative_path, entry in matches.items():
        try:
            image = _apply_exif_orientation(images[entry.location], filesystem.root / relative_path)
        except UnusableImageError as error:
            skipped.append(Skipped(normalize_text(relative_path), str(error)))
        else:
            photos.append(_MatchedPhoto(*files[relative_path], image))
    return photos, skipped


def _apply_exif_orientation(image: RegisteredImage, path: Path) -> RegisteredImage:
    """Both programs describe the pixels as they are stored, whereas ingest rotates them upright."""
    with open_image(path) as header:
        orientation = header.getexif().get(Base.Orientation) or 1
    if orientation in _MIRRORED_ORIENTATIONS or (orientation in _ROTATION_COUNTS and not image.calibration):
        raise UnusableImageError(f"its EXIF orientation of {orientation} cannot be applied to its pose")
    for _ in range(_ROTATION_COUNTS.get(orientation, 0)):
        image = replace(
            image,
            rotation=image.rotation @ ROTATION_90_CLOCKWISE,
            calibration=image.calibration and image.calibration.rotate_clockwise(),
        )
    return image


def _compute_geo_poses(
    model_path: Path, photos: list[_MatchedPhoto], origin: tuple[float, float, float] | None
) -> list[GeoPose]:
    positions = np.array([photo.image.position for photo in photos])
    rotations = np.array([photo.image.rotation for photo in photos])
    if origin:
        frame = LocalFrame(*origin[:2])
        # The horizontal plane of the model is tangent to the globe at the origin.
        positions[:, 2] += origin[2] + (positions[:, :2] ** 2).sum(axis=1) / (2 * EARTH_RADIUS_M)
    else:
        frame, indices, fixes = _read_fixes(model_path, photos)
        transform = _align_model(model_path, positions[indices], rotations[indices], fixes)
        positions = transform.transform_points(positions)
        rotations = transform.rotation @ rotations
    return [
        frame.to_geo_pose(Camera(rotation, position, 2, 1, PANORAMA_HFOV))
        for rotation, position in zip(rotations, positions, strict=True)
    ]


def _read_fixes(model_path: Path, photos: list[_MatchedPhoto]) -> tuple[LocalFrame, list[int], np.ndarray]:
    """Return a local frame, the indices of the `photos` with a GPS fix, and those fixes (N, 3) in meters."""
    locations = {}
    for index, photo in enumerate(photos):
        with suppress(UnusableImageError):
            tags = photo.create_capture().tags
            locations[index] = tags.lat, tags.lon, tags.alt
    if len(locations) < _MIN_FIX_COUNT:
        raise InputError(
            f"{model_path} cannot be geo-referenced: {len(locations)} of its photos have a position, and "
            f"{_MIN_FIX_COUNT} are needed. Add positions in a photos.csv next to them. {_ORIGIN_HINT}"
        )
    lat, lon, alt = np.array(list(locations.values()), float).T
    default_alt = np.nanmedian(alt) if np.isfinite(alt).any() else 0.0
    frame = LocalFrame(lat[0], lon[0])
    return frame, list(locations), frame.to_local(lat, lon, np.nan_to_num(alt, nan=default_alt))


def _align_model(
    model_path: Path, positions: np.ndarray, rotations: np.ndarray, fixes: np.ndarray
) -> SimilarityTransform:
    fix_radius_m = compute_median_radius(fixes[:, :2])
    if not compute_median_radius(positions) or fix_radius_m < _MIN_FIX_RADIUS_M:
        raise InputError(
            f"The positions of the photos of {model_path} are too close to determine a scale. {_ORIGIN_HINT}"
        )
    transform = align_to_fixes(positions, rotations, fixes)
    error_m = np.median(np.linalg.norm((transform.transform_points(positions) - fixes)[:, :2], axis=1))
    if error_m > fix_radius_m / 2:
        raise InputError(
            f"{model_path} does not fit the positions of its photos: the median error is {error_m:.0f} m."
        )
    log.info(
        "Aligned %s to %d GPS positions, with a median error of %.1f m.", model_path, len(fixes), error_m
    )
    return transform
