"""Finding the stale poses of a database, and storing their new results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from stages.depth.pose_inputs import PoseInputs, batch_indices, load_pose_inputs
from stages.depth.settings import DepthSettings
from stages.depth.sfm.view_graph import INFLUENCE_RADIUS_M
from stages.depth.stored_poses import StoredPoses, load_stored_poses
from stages.geometry.cameras import DepthMap
from stages.store.database import Database
from stages.store.depths import load_depth_fingerprint, save_depth
from stages.store.manifest import ItemManifest, UpdatePlan, plan_update
from stages.store.points import remove_points, save_points
from stages.store.schema import Pose, PoseAttempt
from stages.store.settings import save_settings
from stages.utils.arrays import decode_ids
from stages.utils.progress import track_progress
from stages.workers import Workers


@dataclass(frozen=True, kw_only=True)
class PoseResult:
    """The result of posing one photo: either a `pose` or the reason for a `failure`."""

    pose: Pose | None = None
    failure: str = ""
    points: bytes | None = None  # The encoded sparse points.
    scale_sigma: float = 0.0
    depth: DepthMap | None = None  # From a method that predicts depth together with poses.


@dataclass(eq=False)
class PoseUpdater:
    """The state of a pose update of N photos. `plan_pose_update` creates it, and each mask is (N,) bool.

    Call `start_update`, then `store_results` until no photo is stale, then `finish_update`.
    """

    db: Database
    settings: DepthSettings
    photos: PoseInputs
    stored: StoredPoses  # As before the update, until `finish_update` reloads it.
    manifest_plan: UpdatePlan
    is_corrupt: np.ndarray  # The pose is current, but its file is unreadable or missing.
    is_planned: np.ndarray  # The photos that windows are formed from.
    is_stale: np.ndarray  # The planned photos that have no result yet.
    is_posed: np.ndarray
    stored_count: int = 0
    masked_depth_count: int = 0  # The depth maps from Depth Anything 3 that this run finished.

    @cached_property
    def adjacency(self) -> sparse.csr_matrix:
        """The view graph of the planned photos and of their possible anchors, up to two edges away."""
        is_requested = self.is_planned.copy()
        adjacency = self.photos.view_graph.build_adjacency(is_requested)
        for _ in range(2):
            if not is_requested[adjacency.indices].all():
                is_requested[adjacency.indices] = True
                adjacency = self.photos.view_graph.build_adjacency(is_requested)
        return adjacency

    def invalidate_stage(self) -> None:
        """Call this before a stored result changes. A run that fails earlier does not save its settings."""
        save_settings(self.db, "depth", self.settings)
        self.db.stages.invalidate_record("depth")

    def start_update(self) -> None:
        """Delete corrupt files and the results of removed photos, and record which photos are planned."""
        if self.is_corrupt.any():
            self.invalidate_stage()
        self.manifest_plan.delete_corrupt(self.is_corrupt)
        for id in self.stored.orphan_ids:
            remove_points(self.db, id)
        self.db.poses.delete_rows(self.stored.orphan_ids)
        self.db.pose_attempts.delete_rows(self.stored.orphan_ids)
        self.manifest_plan.record_pending(self.is_planned)

    def store_results(self, results: Mapping[int, PoseResult]) -> None:
        """Store `results`, which are keyed by photo index.

        The attempts are deleted first and written last, so that an interruption leaves the photos stale.
        """
        indices = np.array(list(results))
        ids = decode_ids(self.photos.ids[indices])
        fingerprints = self.photos.compute_fingerprints(indices, self.adjacency)
        self.invalidate_stage()
        self.db.pose_attempts.delete_rows(ids)
        attempts = []
        for id, result, fingerprint in zip(ids, results.values(), fingerprints, strict=True):
            attempts.append(
                PoseAttempt(
                    id=id, fingerprint=fingerprint, failure=result.failure, scale_sigma=result.scale_sigma
                )
            )
            if result.points:
                save_points(self.db, id, result.points)
            else:
                remove_points(self.db, id)
            if result.depth:
                save_depth(self.db, id, result.depth, fingerprint)
        self.db.poses.write_rows([result.pose for result in results.values() if result.pose], delete_ids=ids)
        self.db.pose_attempts.write_rows(attempts)
        self.is_posed[indices] = [result.pose is not None for result in results.values()]
        self.is_stale[indices] = False
        self.stored_count += len(indices)

    def finish_update(self) -> None:
        """Record in the manifest that all poses are current."""
        if self.stored_count:
            self.stored = load_stored_poses(self.db, self.photos.ids)
        self.manifest_plan.record_finished(self.stored.row_hashes)


def plan_pose_update(db: Database, settings: DepthSettings, workers: Workers) -> PoseUpdater:
    """Find the stale poses: those whose photo, neighbors or method changed, or whose file is corrupt."""
    db.pose_attempts.create_table()
    photos = load_pose_inputs(db, settings)
    stored = load_stored_poses(db, photos.ids)
    includes_depth = settings.poses == "da3"
    manifest_plan = plan_update(
        ItemManifest(db, "poses", "depth" if includes_depth else "points"),
        photos.ids,
        photos.input_hashes,
        positions=photos.positions,
        radius_m=INFLUENCE_RADIUS_M,
        row_hashes=stored.row_hashes,
    )
    is_outdated = _find_outdated_poses(photos, stored, manifest_plan.possibly_stale, includes_depth)
    has_bad_file = manifest_plan.find_unreadable(workers) | ~manifest_plan.file_exists
    is_corrupt = stored.is_solved & ~is_outdated & has_bad_file
    is_stale = is_outdated | is_corrupt
    # An interrupted run is resumed with its original windows, so that it has the same result.
    is_resumed = manifest_plan.interrupted[is_stale].all()
    return PoseUpdater(
        db=db,
        settings=settings,
        photos=photos,
        stored=stored,
        manifest_plan=manifest_plan,
        is_corrupt=is_corrupt,
        is_planned=manifest_plan.interrupted if is_resumed else is_stale.copy(),
        is_stale=is_stale,
        is_posed=stored.has_pose.copy(),
    )


def _find_outdated_poses(
    photos: PoseInputs, stored: StoredPoses, possibly_stale: np.ndarray, includes_depth: bool
) -> np.ndarray:
    """Return the mask (N,) of the photos with no result or with a result from other inputs."""

    def has_other_depth(index: int, expected: str) -> bool:
        if not (includes_depth and stored.has_pose[index]):
            return False
        depth_fingerprint = load_depth_fingerprint(photos.db, photos.ids[index].decode())
        return depth_fingerprint is not None and not depth_fingerprint.startswith(expected)

    has_result = (stored.fingerprints != b"") & (stored.has_pose | stored.has_failed)
    is_outdated = ~has_result & ~stored.is_exact
    # A photo without an altitude takes that of the nearest photo, which can be at any distance.
    is_outdated |= stored.is_from_metadata & (stored.alt != photos.altitudes)
    needs_check = possibly_stale & ~is_outdated & ~stored.is_exact
    adjacency = photos.view_graph.build_adjacency(needs_check)
    for indices in track_progress(batch_indices(needs_check), "Checking poses"):
        for index, expected in zip(indices, photos.compute_fingerprints(indices, adjacency), strict=True):
            is_outdated[index] = stored.fingerprints[index] != expected.encode() or has_other_depth(
                index, expected
            )
    return is_outdated
