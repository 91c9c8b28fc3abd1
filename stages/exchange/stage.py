"""`swm exchange`: import posed frames as a database that needs no `swm depth`, or export a database."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from stages.anonymization import load_networks, log_anonymization, map_images
from stages.exchange.exporter import Area, select_photos, write_frames
from stages.exchange.format import PosedFolder
from stages.exchange.importer import align_cameras, convert_frame, estimate_world_up
from stages.geometry.cameras import Camera
from stages.geometry.geodesy import LocalFrame, to_earth_centered
from stages.store.database import Database
from stages.store.deletion import ClipInvalidator, apply_removals, delete_photos, list_affected_videos
from stages.store.depths import IMPORTED_FINGERPRINT
from stages.store.photo_metadata import PhotoMetadata, read_metadata
from stages.store.posed_dataset import (
    finish_posed_dataset,
    require_no_other_photos,
    save_posed_rows,
    save_posed_view,
)
from stages.store.removals import Removal, load_removals
from stages.store.schema import Photo, Pose
from stages.store.settings import load_settings, save_settings
from stages.utils.filesystem import require_empty_directory, staging_directory
from stages.utils.hashing import compute_fingerprint, hash_file_content
from stages.utils.progress import track_progress
from stages.utils.settings import Settings
from stages.vision import DEFAULT_DETECTOR

log = logging.getLogger(__name__)

_LOCATION_TOLERANCE_M = 1.0


class ImportSettings(Settings):
    """The settings of an import. `lat`, `lon` and `heading` apply only to frames without an about.json."""

    transient_fields: ClassVar = frozenset({"blur", "detector"})

    lat: float = Field(0.0, ge=-89, le=89)  # The latitude of the first camera, in degrees.
    lon: float = Field(0.0, ge=-180, le=180)  # The longitude of the first camera, in degrees.
    heading: float = 0.0  # The heading of the first camera, in degrees clockwise from north.
    blur: bool = True  # Redact faces and license plates.
    detector: str = Field(DEFAULT_DETECTOR, min_length=1)  # The Hub id or directory of the detector.


@dataclass(frozen=True)
class ExchangeReport:
    photos: int
    frames: int


def import_folder(db: Database, folder: PosedFolder, settings: ImportSettings) -> ExchangeReport:
    """Store the frames of `folder` in `db` as photos with exact poses and imported depth.

    `db` must contain no other photos. It remembers `settings.lat`, `lon` and `heading` for the next import.
    An edited frame replaces its photo. Photos that `swm remove` removed are not restored, even from an edited
    or renamed frame, and blurred photos stay blurred.
    """
    paths = [frame.image_path for frame in folder.frames]
    content_hashes = [hash_file_content(path) for path in paths]
    ids = list(map(compute_fingerprint, (path.name for path in paths), content_hashes))
    estimate_world_up(folder)  # If this fails, the database is still unchanged.
    with db.lock_for_writing():
        apply_removals(db)  # `swm remove` may have been killed.
        settings = settings.with_fallback(load_settings(db, "exchange") or {})
        removals = load_removals(db)
        previous_ids = _find_previous_ids(db, folder, ids, content_hashes, removals, settings)
        imported_ids = {id for id in ids if previous_ids.get(id, id) not in removals}
        replaced_ids = set(previous_ids.values()) - removals.keys()
        require_no_other_photos(db, {*ids, *replaced_ids})
        if removed_count := len(ids) - len(imported_ids):
            log.info("Frames skipped because `swm remove` removed them: %d.", removed_count)
        blurred_ids = {id for id in imported_ids if read_metadata(db, id).blurred}
        blurred_ids |= {id for id, old_id in previous_ids.items() if read_metadata(db, old_id).blurred}
        ids_to_blur = imported_ids if settings.blur else blurred_ids
        if ids_to_blur:
            log_anonymization(settings.detector)
            load_networks(settings.detector)  # If this fails, the database is still unchanged.
        save_settings(db, "exchange", settings)
        ClipInvalidator(db).remove_clips(ids_to_blur - blurred_ids)

        detectors = {id: settings.detector if id in ids_to_blur else None for id in ids}
        cameras = _import_views(db, folder, detectors, imported_ids, settings.heading)
        photos, poses = _create_rows(folder, ids, cameras, settings)
        if replaced_ids:
            for video in list_affected_videos(db, replaced_ids):
                log.warning("%s used a photo that is now replaced. Delete it or generate it again.", video)
            delete_photos(db, replaced_ids)
        save_posed_rows(
            db,
            photos=(photo for photo in photos if photo.id in imported_ids),
            poses=(pose for pose in poses if pose.id in imported_ids),
        )
        report = ExchangeReport(photos=len(imported_ids), frames=len(imported_ids))
        finish_posed_dataset(db, report)
    return report


def export_folder(
    db: Database, folder: Path, size: tuple[int, int] = (1280, 704), area: Area | None = None
) -> ExchangeReport:
    """Write the posed photos of `db`, or those in `area`, to the new or empty directory `folder`.

    A pinhole photo gives one frame of `size` (width, height) pixels, and a panorama gives eight. The default
    is the size that the authors' code uses. `folder` appears only when it is complete.
    """
    with db.guard_reads() as verify_unchanged:
        db.stages.require_current("depth")
        require_empty_directory(folder, "the export", ignore=())
        photos = select_photos(db, area)
        with staging_directory(folder.resolve().parent) as staging_path:
            frame_count = write_frames(db, photos, staging_path, size)
            verify_unchanged()
            staging_path.replace(folder.resolve())
    return ExchangeReport(photos=len(photos), frames=frame_count)


def _find_previous_ids(
    db: Database,
    posed_frames: PosedFolder,
    ids: list[str],
    content_hashes: list[str],
    removals: dict[str, Removal],
    settings: ImportSettings,
) -> dict[str, str]:
    """Return, by the id of a frame, the id of the stored or removed photo that is its previous version.

    An edited frame has the file stem and the location of that photo. Unrelated datasets reuse both, so a
    stored photo also needs the same directory name or an unchanged frame. A renamed frame has the content
    of a removed photo. `ids` and `content_hashes` have one entry per frame.
    """
    frame_ids = set(ids)
    stored = {photo.id: photo for photo in db.photos.list_rows()}
    known_ids = stored.keys() | removals.keys()
    has_unchanged_frame = not known_ids.isdisjoint(frame_ids)
    sequence = posed_frames.root.resolve().name
    absent_removals = [removal for removal in removals.values() if removal.id not in frame_ids]
    candidates: list[Photo | Removal] = [*absent_removals]
    candidates += [
        photo
        for photo in stored.values()
        if photo.id not in frame_ids and (has_unchanged_frame or photo.sequence == sequence)
    ]
    candidates_by_stem = {Path(candidate.name).stem: candidate for candidate in candidates}
    previous_ids = {}
    candidates_by_id = {}
    for id, content_hash, frame in zip(ids, content_hashes, posed_frames.frames, strict=True):
        if id in known_ids:
            continue
        if candidate := candidates_by_stem.get(frame.image_path.stem):
            candidates_by_id[id] = candidate
        for removal in absent_removals:
            if compute_fingerprint(removal.name, content_hash) == removal.id:
                previous_ids[id] = removal.id
    if candidates_by_id:
        # The locations depend on the ground planes of all frames. This pass stores nothing.
        cameras = _import_views(db, posed_frames, dict.fromkeys(ids), set(), settings.heading)
        for photo in _create_rows(posed_frames, ids, cameras, settings)[0]:
            if candidate := candidates_by_id.get(photo.id):
                offset = to_earth_centered(photo.lat, photo.lon) - to_earth_centered(
                    candidate.lat, candidate.lon
                )
                if np.linalg.norm(offset) <= _LOCATION_TOLERANCE_M:
                    previous_ids.setdefault(photo.id, candidate.id)
    return previous_ids


def _import_views(
    db: Database,
    posed_frames: PosedFolder,
    detectors: dict[str, str | None],
    imported_ids: set[str],
    heading: float,
) -> list[Camera]:
    """Store the views of `imported_ids`, and return every frame's camera, aligned to `heading` in degrees.

    `detectors` has one entry per frame, in order. Removed frames still count for the alignment, so that
    removing a photo moves no other pose.
    """
    world_up = estimate_world_up(posed_frames)
    calls = (
        (posed_frames, frame, world_up, detector)
        for frame, detector in zip(posed_frames.frames, detectors.values(), strict=True)
    )
    views = map_images(convert_frame, calls, uses_detector=any(detectors.values()))
    cameras = []
    ground_normals = []
    for id, view in zip(detectors, track_progress(views, "Importing", len(detectors)), strict=True):
        camera, rgb, depth_map = view
        if id in imported_ids:
            metadata = PhotoMetadata(blurred=bool(detectors[id]), masked=False)
            save_posed_view(db, id, rgb, depth_map, IMPORTED_FINGERPRINT, metadata)
        cameras.append(camera)
        ground_normals.append(camera.rotation @ depth_map.ground[:3])
    return cameras if posed_frames.metadata else align_cameras(cameras, ground_normals, heading)


def _create_rows(
    posed_frames: PosedFolder, ids: list[str], cameras: list[Camera], settings: ImportSettings
) -> tuple[list[Photo], list[Pose]]:
    origin = posed_frames.metadata or settings
    local_frame = LocalFrame(origin.lat, origin.lon)
    credits = posed_frames.metadata.credits if posed_frames.metadata else {}
    sequence = posed_frames.root.resolve().name
    photos = []
    poses = []
    for rank, (id, frame, camera) in enumerate(zip(ids, posed_frames.frames, cameras, strict=True)):
        pose_values: dict[str, Any] = vars(local_frame.to_geo_pose(camera)) | {"hfov": camera.hfov}
        author, license_name = credits.get(frame.image_path.stem, ("", ""))
        photo = Photo(
            id=id,
            name=frame.image_path.name,
            sequence=sequence,
            rank=rank,
            projection="perspective",
            width=camera.width,
            height=camera.height,
            author=author,
            licence=license_name,
            **pose_values,
        )
        photos.append(photo)
        poses.append(Pose(id=id, method="exact", **pose_values))
    return photos, poses
