"""Selection of the source views that each photo is matched against."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from stages.geometry.cameras import PANORAMA_HFOV
from stages.geometry.geodesy import EARTH_RADIUS_M, to_earth_centered
from stages.stereo.ego_sampling import MIN_BASELINE_M, EgoSampler, create_ego_sampler
from stages.stereo.settings import StereoSettings
from stages.stereo.task_partition import StereoTask
from stages.store.database import Database
from stages.store.queries import read_columns
from stages.store.schema import POSE_SCHEMA
from stages.utils.arrays import find_indices
from stages.utils.hashing import hash_rows

_IDEAL_BASELINE_M = 3.5
_CANDIDATE_COUNT = 32
_STATIONARY_CANDIDATE_COUNT = 512
# A rig is one camera in one sequence. Each rig has its own ego mask.
_RIG_FIELDS = "sequence", "device", "projection", "width", "height"
# A vehicle with several cameras shows as photos of different rigs that are this near and face apart.
_MAX_SIBLING_DISTANCE_M = 2.0
_MIN_SIBLING_YAW = 20.0  # degrees
_FIXATION_BASELINES = 2.0  # the distance of the point on a photo's axis that its sources should face


@dataclass(frozen=True, eq=False)
class ViewSelector:
    """N posed photos in capture order, with a spatial index. `load_view_selector` creates it."""

    settings: StereoSettings
    ids: np.ndarray  # (N,) bytes
    id_hashes: np.ndarray  # (N,) uint64
    rig_hashes: np.ndarray  # (N,) uint64
    pose_hashes: np.ndarray  # (N,) uint64
    headings: np.ndarray  # (N,) degrees
    hfovs: np.ndarray  # (N,) degrees
    positions: np.ndarray  # (N, 3) earth-centered, in meters
    tree: cKDTree
    ego_sampler: EgoSampler

    def find_photo_indices(self, ids: Sequence[str]) -> np.ndarray:
        """Return the index of each of `ids`, or -1 for a photo that is not loaded."""
        return find_indices(hash_rows(np.array(ids, bytes)), self.id_hashes)

    def build_task(self, indices: np.ndarray) -> StereoTask:
        """Return the task that computes the depth maps of the photos `indices` (M,)."""
        sources = self.select_sources(indices.tolist())
        sources |= self.select_sources(list(set().union(*sources.values()) - sources.keys()))
        input_indices = set(sources).union(*sources.values())
        # The caches make equal ids and tuples the same object, which keeps the pickled task small.
        get_id = cache(lambda index: self.ids.item(index).decode())
        get_ids = cache(lambda group: tuple(map(get_id, group)))
        sampler = self.ego_sampler
        return StereoTask(
            ids=list(map(get_id, indices.tolist())),
            source_ids={get_id(index): get_ids(group) for index, group in sources.items()},
            ego_sample_ids={get_id(index): get_ids(sampler.select_samples(index)) for index in input_indices},
            legacy_ego_sample_ids={
                get_id(index): get_ids(sampler.select_legacy_samples(index)) for index in input_indices
            },
            rig_hashes={get_id(index): self.rig_hashes.item(index) for index in input_indices},
        )

    def select_sources(
        self, indices: list[int], candidate_count: int = _CANDIDATE_COUNT
    ) -> dict[int, tuple[int, ...]]:
        """Select the sources of each of `indices`, best first, from its `candidate_count` nearest photos.

        A good source is a few meters away, has a similar heading and the same rig, and is far from the
        sources that are already selected. On a vehicle with several cameras, it faces what the photo shows
        instead, because a side camera has passed a near wall by the next photo, whereas the camera behind
        it still sees that wall.
        """
        references = np.array(indices, int)[:, None]
        baselines, candidates = self.tree.query(
            self.positions[indices], candidate_count, distance_upper_bound=self.settings.reach_m
        )
        has_siblings = self._detect_siblings(
            references, np.where(baselines < _MAX_SIBLING_DISTANCE_M, candidates, references)
        )
        is_valid = np.isfinite(baselines) & (baselines >= MIN_BASELINE_M)
        is_stationary = (is_valid.sum(axis=1) < candidate_count // 2) & np.isfinite(baselines[:, -1])
        baselines = np.where(is_valid, baselines, 1)
        candidates = np.where(is_valid, candidates, references)
        costs = self._score_candidates(references, candidates, baselines, has_siblings)
        costs[~is_valid] = np.inf
        selections = self._select_greedily(candidates, baselines, costs, has_siblings)
        sources = dict(zip(indices, selections, strict=True))
        if candidate_count == _CANDIDATE_COUNT and is_stationary.any():
            sources |= self.select_sources(references[is_stationary, 0].tolist(), _STATIONARY_CANDIDATE_COUNT)
        return sources

    def _detect_siblings(self, references: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """Return whether (M, 1) any of a photo's `neighbors` (M, K) is another camera of its vehicle."""
        is_sibling = self._compute_yaw(references, neighbors, self.headings[references]) > _MIN_SIBLING_YAW
        is_sibling &= self.rig_hashes[neighbors] != self.rig_hashes[references]
        return is_sibling.any(axis=1, keepdims=True)

    def _compute_yaw(
        self, references: np.ndarray, candidates: np.ndarray, headings: np.ndarray
    ) -> np.ndarray:
        """Return the degrees (M, K) from `headings` to those of `candidates`; 0 for pairs with a panorama."""
        yaw = np.abs((self.headings[candidates] - headings + 180) % 360 - 180)
        yaw[np.maximum(self.hfovs[candidates], self.hfovs[references]) == PANORAMA_HFOV] = 0
        return yaw

    def _compute_fixation_headings(
        self, references: np.ndarray, candidates: np.ndarray, baselines: np.ndarray
    ) -> np.ndarray:
        """Return the headings (M, K) in degrees from `candidates` to a point on each reference's axis."""
        origins = self.positions[references]
        lon = np.arctan2(origins[..., 1], origins[..., 0])
        east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], axis=-1)
        north = np.cross(origins / EARTH_RADIUS_M, east)
        offsets = (origins - self.positions[candidates]) / (_FIXATION_BASELINES * baselines[..., None])
        axis = np.radians(self.headings[references])
        eastward = np.vecdot(offsets, east) + np.sin(axis)
        northward = np.vecdot(offsets, north) + np.cos(axis)
        return np.degrees(np.arctan2(eastward, northward))

    def _score_candidates(
        self, references: np.ndarray, candidates: np.ndarray, baselines: np.ndarray, has_siblings: np.ndarray
    ) -> np.ndarray:
        """Return the costs (M, K) of `candidates`; inf where the fields of view do not overlap."""
        headings = self.headings[references]
        if has_siblings.any():
            fixation_headings = self._compute_fixation_headings(references, candidates, baselines)
            headings = np.where(has_siblings, fixation_headings, headings)
        yaw = self._compute_yaw(references, candidates, headings)
        costs = np.abs(np.log(baselines / _IDEAL_BASELINE_M)) + yaw / 45
        costs += 0.8 * (self.rig_hashes[candidates] != self.rig_hashes[references])
        costs[yaw > (self.hfovs[candidates] + self.hfovs[references]) / 2] = np.inf
        return costs

    def _select_greedily(
        self, candidates: np.ndarray, baselines: np.ndarray, costs: np.ndarray, has_siblings: np.ndarray
    ) -> list[tuple[int, ...]]:
        """Repeatedly select each row's cheapest candidate, and increase the `costs` of those near it."""
        rows = np.arange(len(candidates))[:, None]
        positions = self.positions[candidates]
        selected = []
        for _ in range(self.settings.neighbours):
            best = rows, costs.argmin(axis=1, keepdims=True)
            selected.append(np.where(np.isfinite(costs[best]), candidates[best], -1))
            distances = np.linalg.norm(positions - positions[best], axis=2)
            if has_siblings.any():  # A camera that faces elsewhere is not redundant.
                yaw = self._compute_yaw(candidates[best], candidates, self.headings[candidates[best]])
                distances[has_siblings & (yaw > _MIN_SIBLING_YAW)] = np.inf
            costs += 0.3 * (distances < baselines) + 2.0 * (distances < 0.4 * baselines[best])
            costs[distances < MIN_BASELINE_M] = np.inf
        return [tuple(index for index in row if index >= 0) for row in np.hstack(selected).tolist()]


def load_view_selector(
    db: Database,
    settings: StereoSettings,
    exclude: Collection[str] = (),
    near_ids: Collection[str] | None = None,
) -> ViewSelector:
    """Load the posed photos of `db`, except for the ids in `exclude`.

    With `near_ids`, only the sequences that the depth of those photos can depend on are read.
    """
    photo_clause, pose_clause, parameters = _build_sequence_filter(db, near_ids, 2 * settings.reach_m)
    photos = read_columns(
        db.photos, ("id", "rank", *_RIG_FIELDS), f"{photo_clause} ORDER BY rowid", *parameters
    )
    poses = read_columns(db.poses, POSE_SCHEMA.fields, pose_clause, *parameters)
    id_hashes = hash_rows(photos["id"])
    rig_hashes = hash_rows(*(photos[field] for field in _RIG_FIELDS))
    _, rig_first_rows, rig_indices = np.unique(rig_hashes, return_index=True, return_inverse=True)
    order = np.lexsort((photos["id"].astype("S8").view(">u8"), photos["rank"], rig_first_rows[rig_indices]))
    pose_rows = find_indices(id_hashes, hash_rows(poses["id"]))
    is_included = (pose_rows >= 0) & ~np.isin(id_hashes, hash_rows(np.array(list(exclude), bytes)))
    order = order[is_included[order]]
    pose_rows = pose_rows[order]
    id_hashes = id_hashes[order]
    rig_hashes = rig_hashes[order]
    positions = to_earth_centered(poses["lat"][pose_rows], poses["lon"][pose_rows])
    return ViewSelector(
        settings=settings,
        ids=photos["id"][order],
        id_hashes=id_hashes,
        rig_hashes=rig_hashes,
        pose_hashes=hash_rows(*poses.values())[pose_rows],
        headings=poses["heading"][pose_rows],
        hfovs=poses["hfov"][pose_rows],
        positions=positions,
        tree=cKDTree(positions),
        ego_sampler=create_ego_sampler(id_hashes, rig_hashes, positions),
    )


def _build_sequence_filter(
    db: Database, ids: Collection[str] | None, radius_m: float
) -> tuple[str, str, tuple[Any, ...]]:
    """Return SQL clauses for the photos and poses of the sequences near `ids`, and their parameters."""
    poses = list(db.poses.get_rows(ids or ()).values())
    if not poses:
        return "", "", ()
    lat, lon = np.array([(pose.lat, pose.lon) for pose in poses]).T
    lat_margin = 1.01 * math.degrees(radius_m / EARTH_RADIUS_M)
    lon_margin = lat_margin / math.cos(math.radians(min(np.abs(lat).max() + lat_margin, 90)))
    lon_radius = np.abs((lon - lon[0] + 180) % 360 - 180).max() + lon_margin
    box_query = (
        "SELECT id FROM poses WHERE lat BETWEEN ?1 AND ?2 AND min(abs(lon - ?3), 360 - abs(lon - ?3)) <= ?4"
    )
    photo_clause = f"WHERE sequence IN (SELECT sequence FROM photos WHERE id IN ({box_query}))"
    pose_clause = f"WHERE id IN (SELECT id FROM photos {photo_clause})"
    return photo_clause, pose_clause, (lat.min() - lat_margin, lat.max() + lat_margin, lon[0], lon_radius)
