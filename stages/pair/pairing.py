"""Generation of all pairs of a database, and the diagnosis of a database that has none."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from stages.errors import InputError
from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import GeoPose
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M
from stages.pair.reference_matching import ReferenceMatcher
from stages.pair.settings import PairSettings
from stages.pair.target_windows import TargetWindows, build_clip_window, build_photo_windows
from stages.store.clips import load_clip_info
from stages.store.database import Database
from stages.store.pairs import Pair
from stages.store.spatial_index import SpatialIndex
from stages.utils.progress import track_progress

_WINDOWS_PER_BATCH = 4096


@dataclass
class PairCounts:
    photo_pairs: int = 0
    clip_pairs: int = 0
    same_time_pairs: int = 0
    unpaired: int = 0


def iter_new_pairs(
    db: Database, clip_ids: list[str], settings: PairSettings, counts: PairCounts
) -> Iterator[Pair]:
    """Yield the pairs of the clips `clip_ids` and then of the photos of `db`, and add them to `counts`.

    Raises InputError if there is no pair, which leaves the stored pairs and their record unchanged.
    Otherwise the record is invalidated after the last pair, just before the caller replaces the file.
    """
    entries = SpatialIndex.load(db).entries
    matcher = ReferenceMatcher(entries, settings)
    for pair in chain(
        _iter_clip_pairs(db, clip_ids, entries, matcher), _iter_photo_pairs(entries, matcher, settings)
    ):
        if pair is None:
            counts.unpaired += 1
            continue
        counts.photo_pairs += pair.clip is None
        counts.clip_pairs += pair.clip is not None
        counts.same_time_pairs += pair.gap_s < settings.min_gap
        yield pair
    if not counts.photo_pairs + counts.clip_pairs:
        raise InputError(_describe_missing_pairs(db, entries, settings, counts.unpaired))
    db.stages.invalidate_record("pair")


def _iter_clip_pairs(
    db: Database, clip_ids: list[str], entries: np.ndarray, matcher: ReferenceMatcher
) -> Iterator[Pair | None]:
    for clip_id in track_progress(clip_ids, "Pairing clips"):
        clip = load_clip_info(db, clip_id)
        (match,) = matcher.match_windows(build_clip_window(clip))
        yield match and Pair(
            clip=clip.id,
            targets=[],
            poses=clip.poses,
            hfov=clip.hfov,
            references=entries["id"][match.rows].astype(str).tolist(),
            gap_s=match.gap_s,
        )


def _iter_photo_pairs(
    entries: np.ndarray, matcher: ReferenceMatcher, settings: PairSettings
) -> Iterator[Pair | None]:
    all_windows = build_photo_windows(entries, settings)
    window_count = len(all_windows.rows)
    photo_ids = entries["id"].tolist()
    for start in track_progress(range(0, window_count, _WINDOWS_PER_BATCH), "Pairing"):
        windows = all_windows[np.arange(start, min(start + _WINDOWS_PER_BATCH, window_count))]
        for rows, poses, hfov, match in zip(
            windows.rows.tolist(),
            _get_pose_values(windows, entries),
            windows.hfov[:, 0].tolist(),
            matcher.match_windows(windows),
            strict=True,
        ):
            yield match and Pair(
                clip=None,
                targets=[photo_ids[row].decode() for row in rows],
                poses=[GeoPose(*pose) for pose in poses],
                hfov=hfov,
                references=[photo_ids[row].decode() for row in match.rows[: settings.references]],
                gap_s=match.gap_s,
            )


def _get_pose_values(windows: TargetWindows, entries: np.ndarray) -> list[list[list[float]]]:
    """Return the fields of each target's GeoPose. Views of panoramas have no pitch and no roll."""
    photos = entries[windows.rows]
    pitch, roll = (np.where(photos["hfov"] == PANORAMA_HFOV, 0, photos[name]) for name in ("pitch", "roll"))
    lat_lon = np.stack([windows.lat, windows.lon], axis=-1).round(9)
    alt_and_angles = np.stack([windows.alt, windows.heading, pitch, roll], axis=-1).round(4)
    return np.concatenate([lat_lon, alt_and_angles], axis=-1).tolist()


def _describe_missing_pairs(
    db: Database, entries: np.ndarray, settings: PairSettings, unpaired_count: int
) -> str:
    times = entries["time"][np.isfinite(entries["time"])]
    same_time_hint = (
        "To pair same-time photos, which teaches a model to copy traffic: "
        f"{db.format_command('pair')} --same-time"
    )
    ingest_hint = "Ingest photos of the same streets from another date, then run depth and index."
    if not settings.same_time and not len(times):
        return (
            f"No photo in {db.root} has a capture time. "
            f"Give times in photos.csv and ingest again. {same_time_hint}"
        )
    if not settings.same_time and np.ptp(times) < settings.min_gap:
        return (
            f"The photos in {db.root} are from one capture date only: they span {np.ptp(times):.0f} s, "
            f"and references must be {settings.min_gap:.0f} s away. {ingest_hint} {same_time_hint}"
        )
    if settings.same_time or not unpaired_count:
        return f"No run of {settings.targets} photos in {db.root} has another photo near it. Lower --targets."
    return (
        f"No street in {db.root} has a photo from another capture date within {MAX_PHOTO_DISTANCE_M:.0f} m "
        f"that faces the same direction. {ingest_hint} {same_time_hint}"
    )
