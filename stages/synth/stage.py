"""Photograph and film a city into a database."""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Self

import numba
import numpy as np
from pydantic import Field, model_validator

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA, Camera
from stages.progress import track
from stages.settings import Settings
from stages.store.census import holds_others
from stages.store.clips import INTERPOLATED, Clip, ClipInfo, clip_paths, save_clip
from stages.store.damage import mended, reported
from stages.store.database import Database
from stages.store.deletion import apply_removals
from stages.store.depths import EXACT, depth_fingerprint, save_depth
from stages.store.files import fingerprint
from stages.store.pictures import save_photo
from stages.store.records import Photo, Pose
from stages.store.remedies import SYNTH_DEVICE
from stages.store.removals import load_removals
from stages.store.seals import seal
from stages.store.settings import resolve_settings, save_settings
from stages.synth.city import City
from stages.synth.export import check_folder, export
from stages.synth.paths import PATHS, caption, clip_cameras, panorama_cameras
from stages.threads import run_ahead
from stages.workers import threads

log = logging.getLogger(__name__)

_KINDS = "photos", "depth", "clips"
_FIRST_DRIVE = datetime(2024, 4, 8, 9, tzinfo=UTC).timestamp()
_BETWEEN_DATES_S = 45 * 86400
_CLIP_DELAY_S = 20 * 60  # within pair's min_gap of the drive whose parked cars a clip shares
_DRIVE_M_PER_S = 8.0
_CLIP_PIXELS = 100_000_000  # each thread holds one clip in memory


class SynthSettings(Settings):
    seed: int = Field(0, ge=0)
    length_m: float = Field(120.0, ge=10, le=5000)
    dates: int = Field(2, ge=1, le=24)
    spacing_m: float = Field(8.0, ge=2, le=50)
    panorama_width: int = Field(2048, ge=64, le=8192, multiple_of=2)
    gps_noise_m: float = Field(1.0, ge=0, le=100)
    heading_noise: float = Field(3.0, ge=0, le=180)
    clips: int = Field(6, ge=0, le=100_000)
    frames: int = Field(33, ge=1, le=1000)
    clip_width: int = Field(416, ge=16, le=1920)
    clip_height: int = Field(240, ge=16, le=1088)
    fps: float = Field(10.0, ge=1, le=120)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.frames * self.clip_width * self.clip_height > _CLIP_PIXELS:
            raise ValueError(
                f"A clip can hold {_CLIP_PIXELS:,} pixels. Lower frames, clip_width or clip_height."
            )
        return self


@dataclass(frozen=True)
class SynthReport:
    district: str
    panoramas: int
    clips: int
    rendered: int  # panoramas and clips that were not there yet


@dataclass(frozen=True)
class _Capture:
    photo: Photo
    pose: Pose
    camera: Camera
    date: int


def run(db: Database, settings: SynthSettings, photos: Path | None = None) -> SynthReport:
    """Store panoramas with exact poses and depth, and clips. The folder `photos` gets an export.

    A field that is not set in `settings` keeps its remembered value.
    """
    with db.writing():
        apply_removals(db)
        settings = resolve_settings(db, "synth", settings)
        if not photos and (report := _standing(db, settings)):
            log.info("The city is current.")
            return report
        city = City(settings.seed, settings.length_m)
        captures = [capture for date in range(settings.dates) for capture in _drive(city, settings, date)]
        removals = load_removals(db)
        captures = [capture for capture in captures if capture.photo.id not in removals]
        rows = [capture.photo for capture in captures]
        if holds_others(db, {photo.id for photo in rows}):
            raise InputError(f"{db.root} holds other photos. Choose a new or empty folder for this city.")
        if photos:
            check_folder(photos, rows)
        report = _standing(db, settings) or _build(db, city, captures, settings)
        if photos:
            export(db, city, rows, photos)
    return report


def _standing(db: Database, settings: SynthSettings) -> SynthReport | None:
    """The report of the last run, if all is as that left it."""
    record = db.record("ingest")
    if not record or db.state("ingest", settings) != "current" or db.state("depth") != "current":
        return None
    if record.get("seal") != seal(db, *_KINDS) or any(reported(db, kind) for kind in _KINDS):
        return None
    report = replace(SynthReport(**record["report"]), rendered=0)
    return report if report.panoramas == len(db.photos) else None


def _build(db: Database, city: City, captures: list[_Capture], settings: SynthSettings) -> SynthReport:
    clips = [_clip_id(settings, number) for number in range(settings.clips)]
    stored = {id for id, path in clip_paths(db).items() if path != INTERPOLATED}
    if not stored <= set(clips):
        raise InputError(
            f"{db.root} holds {len(stored)} clips, and these settings would not make them all. "
            "Repeat the settings that made them, or choose a new folder."
        )
    rows, lost = [capture.photo for capture in captures], reported(db, "photos") | reported(db, "depth")
    missing = [one for one in captures if one.photo.id in lost or not _is_stored(db, one.photo)]
    panoramas = [partial(_photograph, db, city, capture) for capture in missing]
    films = [partial(_film, db, city, settings, n) for n, id in enumerate(clips) if id not in stored]
    report = SynthReport(city.style.district.name, len(rows), len(clips), len(panoramas + films))
    log.info("Building %s.", report.district)
    save_settings(db, "synth", settings)
    if films:
        db.begin("pair")
    db.begin("depth")
    db.begin("ingest")
    db.photos.put(rows)
    db.poses.put(capture.pose for capture in captures)
    # The kernels release the interpreter lock, so threads use every core.
    cores = min(threads(), numba.config.NUMBA_NUM_THREADS)
    done = run_ahead(lambda job: job(), zip(panoramas + films), cores, ahead=4 * cores)
    for _ in track(done, "Rendering", report.rendered):
        pass
    clip_paths(db)
    db.finish("ingest", report, settings, content=fingerprint(rows), seal=seal(db, *_KINDS))
    db.finish("depth", report, content=fingerprint(rows, EXACT))
    return report


def _drive(city: City, settings: SynthSettings, date: int) -> list[_Capture]:
    """The panoramas of one date. Poses are exact; tags carry the noise of a receiver and a compass."""
    rng, captures = city.rng("tags", date), []
    for rank, camera in enumerate(panorama_cameras(city, date, settings.panorama_width, settings.spacing_m)):
        id = fingerprint(SYNTH_DEVICE, city.seed, city.length_m, settings.spacing_m, camera.width, date, rank)
        true = city.frame.pose(camera)
        lat, lon, alt = city.frame.to_geodetic(
            camera.position + rng.normal(0, settings.gps_noise_m, 3)
        ).tolist()
        photo = Photo(
            id,
            f"date{date}_{rank:04}.jpg",
            f"date{date}",
            rank,
            "equirectangular",
            camera.width,
            camera.height,
            lat,
            lon,
            alt,
            time=_FIRST_DRIVE + date * _BETWEEN_DATES_S + rank * settings.spacing_m / _DRIVE_M_PER_S,
            heading=(true.heading + rng.normal(0, settings.heading_noise)) % 360,
            hfov=PANORAMA,
            device=SYNTH_DEVICE,
        )
        captures.append(_Capture(photo, Pose(id, "exact", **vars(true), hfov=PANORAMA), camera, date))
    return captures


def _is_stored(db: Database, photo: Photo) -> bool:
    return db.item("photos", photo.id).exists() and depth_fingerprint(db, photo.id) == EXACT


def _photograph(db: Database, city: City, capture: _Capture) -> None:
    shot = city.render(capture.camera, capture.date, traffic=2 * capture.photo.rank)
    save_photo(db, capture.photo.id, shot.rgb)
    save_depth(db, capture.photo.id, shot.depth, EXACT)
    for kind in "photos", "depth":
        mended(db, kind, [capture.photo.id])


def _clip_id(s: SynthSettings, number: int) -> str:
    return fingerprint(s.seed, s.length_m, s.dates, s.frames, s.clip_width, s.clip_height, s.fps, number)


def _film(db: Database, city: City, settings: SynthSettings, number: int) -> None:
    path, date = list(PATHS)[number % len(PATHS)], number // len(PATHS) % settings.dates
    seconds, size = np.arange(settings.frames) / settings.fps, (settings.clip_width, settings.clip_height)
    cameras = clip_cameras(city, path, city.rng("clip", number), seconds, size)
    time, poses = (
        _FIRST_DRIVE + date * _BETWEEN_DATES_S + _CLIP_DELAY_S,
        [city.frame.pose(c) for c in cameras],
    )
    info = ClipInfo(
        _clip_id(settings, number),
        path,
        time,
        settings.fps,
        cameras[0].hfov,
        caption(city, path, date),
        poses,
    )
    shots = city.film(cameras, settings.fps, date, traffic=2 * number + 1)
    layers = zip(*((shot.rgb, shot.distance, shot.moving, shot.ground) for shot in shots), strict=True)
    save_clip(db, Clip(info, *map(np.stack, layers)))
