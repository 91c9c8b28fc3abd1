"""Stored video clips with cameras and depth: the targets of training and evaluation."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from stages.geometry.geodesy import GeoPose
from stages.store.census import CLIP_LIST, read_clip_list, stored_ids
from stages.store.damage import Damaged, damaged, decoding, mended, reported
from stages.store.database import Database
from stages.store.depths import pack_distance, unpack_distance
from stages.store.files import as_record, atomic, write_json

INTERPOLATED = "interpolated"

_MAKERS = {INTERPOLATED: "interpolate", "driving": "ingest", "simulated": "ingest"}  # else synth


@dataclass(frozen=True)
class ClipInfo:
    id: str  # hex digest
    path: str  # vehicle, pedestrian, free or INTERPOLATED
    time: float  # Unix seconds of the first frame
    fps: float
    hfov: float
    caption: str
    poses: list[GeoPose]  # one a frame


@dataclass(frozen=True, eq=False)
class Clip:
    info: ClipInfo
    rgb: np.ndarray  # (T, H, W, 3) uint8
    distance: np.ndarray  # (T, H, W) float32 metres along the ray; inf is sky
    moving: np.ndarray  # (T, H, W) bool; True on traffic and people
    ground: np.ndarray  # (T, 4) as in DepthMap


def save_clip(db: Database, clip: Clip) -> None:
    with atomic(db.item("clips", clip.info.id)) as partial:
        np.savez(
            partial,
            info=json.dumps(asdict(clip.info)),
            rgb=clip.rgb,
            distance=pack_distance(clip.distance),
            moving=np.packbits(clip.moving, axis=-1),
            ground=clip.ground,
        )
    mended(db, "clips", [clip.info.id])


def remove_clip(db: Database, id: str) -> None:
    db.item("clips", id).unlink(missing_ok=True)
    mended(db, "clips", [id])


def clip_ids(db: Database) -> list[str]:
    """Of every clip's file, in order."""
    return sorted(stored_ids(db, "clips"))


def clip_paths(db: Database) -> dict[str, str]:
    """The `path` of each clip by id, without those known to be damaged.

    Only clips that are not on the stored list are opened. The holder of the lock brings that list up to date.
    """
    listed, paths = read_clip_list(db), {}
    for id in clip_ids(db):
        with suppress(Damaged):
            paths[id] = listed.get(id) or clip_info(db, id).path
    if db.writing_since and paths != listed:
        write_json(db.artifact(CLIP_LIST), as_record({"paths": paths}))
    lost = reported(db, "clips")
    return {id: path for id, path in paths.items() if id not in lost}


def list_clips(db: Database, paths: Collection[str] | None = None) -> list[ClipInfo]:
    """Every clip, or those with one of `paths`."""
    listed = {} if paths is None else read_clip_list(db)
    infos = (clip_info(db, id) for id in clip_ids(db) if id not in listed or listed[id] in (paths or ()))
    return [info for info in infos if paths is None or info.path in paths]


def clip_info(db: Database, id: str) -> ClipInfo:
    with decoding(lambda: _damaged(db, id)), np.load(db.item("clips", id)) as stored:
        values = json.loads(str(stored["info"]))
        return ClipInfo(**values | {"poses": [GeoPose(**pose) for pose in values["poses"]]})


def load_clip(db: Database, id: str) -> Clip:
    with decoding(lambda: _damaged(db, id)), np.load(db.item("clips", id)) as stored:
        rgb = stored["rgb"]
        moving = np.unpackbits(stored["moving"], axis=-1, count=rgb.shape[2]).view(bool)
        return Clip(clip_info(db, id), rgb, unpack_distance(stored["distance"]), moving, stored["ground"])


def _damaged(db: Database, id: str) -> Damaged:
    if not (path := read_clip_list(db).get(id)):
        unknown = f"{db.command('interpolate')}, or the synth or ingest command that made the clip"
        return damaged(db, "clips", id, f"{unknown}. Or delete the file.")
    return damaged(
        db, "clips", id, f"{db.command(_MAKERS.get(path, 'synth'))} (with the same settings as before)"
    )
