"""The inputs of a depth map, as row hashes for the item manifest and as the fingerprint in its file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stages.stereo.method import DepthMethod
from stages.stereo.settings import STEREO_VERSION
from stages.stereo.task_partition import StereoTask
from stages.stereo.view_selection import ViewSelector
from stages.store.database import Database
from stages.store.depths import EXACT_FINGERPRINT, IMPORTED_FINGERPRINT, load_depth_fingerprint
from stages.store.migrations import LegacyDepthFingerprinter
from stages.store.schema import Photo, Pose
from stages.store.signatures import hash_mask_signatures
from stages.utils.hashing import compute_fingerprint, hash_file_content, hash_rows, hash_text


class _ViewRecord(NamedTuple):
    photo: Photo
    pose: Pose
    ego_sample_ids: tuple[str, ...]


class _ViewInput(NamedTuple):
    """A property of a view that depth depends on. The hash must change whenever the payload does."""

    hash_all: Callable[[Database, ViewSelector], np.ndarray]  # (N,) uint64, for all views at once.
    get_payload: Callable[[Database, _ViewRecord], list[object]]


def _hash_mask_file(path: Path) -> str | None:
    return hash_file_content(path) if path.exists() else None


# Stored fingerprints list the inputs in this order, and stored manifests in the order of their names.
_VIEW_INPUTS = {
    "camera": _ViewInput(
        hash_all=lambda db, selector: hash_rows(selector.rig_hashes, selector.pose_hashes),
        get_payload=lambda db, view: [
            (view.photo.projection, view.photo.width, view.photo.height),
            view.pose,
        ],
    ),
    "mask": _ViewInput(
        hash_all=lambda db, selector: hash_mask_signatures(db, selector.ids),
        get_payload=lambda db, view: [_hash_mask_file(db.get_item_path("masks", view.photo.id))],
    ),
    # Only the ids count. Otherwise a new pose of one sample would recompute a whole block for the same mask.
    "ego_samples": _ViewInput(
        hash_all=lambda db, selector: selector.ego_sampler.hash_samples(),
        get_payload=lambda db, view: [view.ego_sample_ids],
    ),
}


def hash_depth_inputs(db: Database, method: DepthMethod, selector: ViewSelector) -> np.ndarray:
    """Return an (N,) uint64 hash of `method` and of the inputs that each view of `selector` contributes."""
    flags = ["replace imported"] if method.replace_imported else []
    method_hash = np.uint64(hash_text(compute_fingerprint(STEREO_VERSION, method.hashed_settings, *flags)))
    return hash_rows(
        method_hash, *(_VIEW_INPUTS[name].hash_all(db, selector) for name in sorted(_VIEW_INPUTS))
    )


@dataclass(frozen=True, eq=False)
class DepthFingerprinter:
    """The fingerprints of the depth maps of one task. `load_depth_fingerprinter` creates it."""

    db: Database
    task: StereoTask
    method_payload: tuple[object, ...]
    replace_imported: bool
    views: dict[str, _ViewRecord]
    legacy_fingerprinter: LegacyDepthFingerprinter
    _view_fingerprints: dict[str, str] = field(default_factory=dict)

    def compute_fingerprint(self, id: str) -> str:
        """Return the expected fingerprint of map `id`. Distant changes to its sequence do not affect it."""
        source_ids = self.task.source_ids
        rig_hashes = self.task.rig_hashes
        view_graph = [
            (other_id, source_ids[other_id], rig_hashes[other_id] == rig_hashes[id])
            for other_id in (id, *source_ids[id])
        ]
        views = list(map(self._get_view_fingerprint, self.task.list_input_ids(id)))
        return compute_fingerprint(*self.method_payload, view_graph, views)

    def is_current(self, id: str) -> bool:
        """Return whether map `id` is stored and must not be computed again."""
        stored = load_depth_fingerprint(self.db, id)
        if stored is None:
            return False
        if stored == EXACT_FINGERPRINT or (stored == IMPORTED_FINGERPRINT and not self.replace_imported):
            return True
        return stored == self.compute_fingerprint(id) or stored == self._compute_legacy_fingerprint(id)

    def _get_view_fingerprint(self, id: str) -> str:
        if id not in self._view_fingerprints:
            view = self.views[id]
            payload = [value for entry in _VIEW_INPUTS.values() for value in entry.get_payload(self.db, view)]
            self._view_fingerprints[id] = compute_fingerprint(*payload)
        return self._view_fingerprints[id]

    def _compute_legacy_fingerprint(self, id: str) -> str:
        sample_ids = self.task.legacy_ego_sample_ids
        id_groups = [(input_id, *sample_ids[input_id]) for input_id in self.task.list_input_ids(id)]
        return self.legacy_fingerprinter.compute_fingerprint(id, id_groups)


def load_depth_fingerprinter(db: Database, method: DepthMethod, task: StereoTask) -> DepthFingerprinter:
    """Read the catalog rows that the fingerprints of `task` depend on."""
    photos = db.photos.get_rows(task.ego_sample_ids)
    poses = db.poses.get_rows(task.ego_sample_ids)
    method_payload = STEREO_VERSION, method.hashed_settings.model_dump(mode="json")
    return DepthFingerprinter(
        db=db,
        task=task,
        method_payload=method_payload,
        replace_imported=method.replace_imported,
        views={
            id: _ViewRecord(photos[id], poses[id], sample_ids)
            for id, sample_ids in task.ego_sample_ids.items()
        },
        legacy_fingerprinter=LegacyDepthFingerprinter(db, *method_payload),
    )
