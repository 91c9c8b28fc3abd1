"""The inputs of each pose, as row hashes for the item manifest and as the fingerprint of its attempt."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from stages.depth.pose_methods import METADATA_METHOD_FINGERPRINT, compute_method_fingerprint
from stages.depth.settings import DepthSettings
from stages.depth.sfm.view_graph import ViewGraph, get_neighbors
from stages.geometry.geodesy import to_earth_centered
from stages.store.database import Database
from stages.store.imported_poses import list_imported_poses
from stages.store.queries import Columns, read_columns
from stages.store.schema import PHOTO_SCHEMA, Photo
from stages.store.signatures import hash_mask_signatures
from stages.utils.arrays import decode_ids
from stages.utils.hashing import FINGERPRINT_LENGTH, compute_fingerprint, hash_rows, hash_text

# Inserting a photo into a sequence changes the ranks of the others, which must not make their poses stale.
_METADATA_FIELDS = [name for name in PHOTO_SCHEMA.fields if name not in ("name", "sequence", "rank")]
_BATCH_SIZE = 50_000


class _PhotoInput(NamedTuple):
    """A property of a photo that poses depend on. The columns must change whenever the payload does."""

    get_columns: Callable[[Database, Columns], Iterable[np.ndarray]]  # Each (N,), for all photos at once.
    get_payload: Callable[[Database, Photo], object]


def _read_mask_payload(db: Database, photo: Photo) -> str | None:
    path = db.get_item_path("masks", photo.id)
    return path.read_bytes().hex() if path.exists() else None


_PHOTO_INPUTS = (
    _PhotoInput(
        get_columns=lambda db, columns: [columns[name] for name in _METADATA_FIELDS],
        get_payload=lambda db, photo: [getattr(photo, name) for name in _METADATA_FIELDS],
    ),
    _PhotoInput(
        get_columns=lambda db, columns: [hash_mask_signatures(db, columns["id"])],
        get_payload=_read_mask_payload,
    ),
)


@dataclass(frozen=True, eq=False)
class PoseInputs:
    """The N photos of a database as arrays, sorted by sequence and rank. `load_pose_inputs` creates it."""

    db: Database
    method_fingerprint: str
    ids: np.ndarray  # (N,) bytes
    positions: np.ndarray  # (N, 3) earth-centered GPS positions, in meters
    altitudes: np.ndarray  # (N,) meters; from the nearest photo where the metadata has none
    is_repeated_fix: np.ndarray  # (N,) bool: the GPS position equals that of the preceding photo
    uses_metadata: np.ndarray  # (N,) bool: the pose is taken from the metadata
    has_panoramas: bool
    view_graph: ViewGraph
    input_hashes: np.ndarray  # (N,) uint64
    photo_fingerprints: np.ndarray  # (N,) bytes: a cache, empty where not computed yet

    def load_photos(self, indices: np.ndarray) -> list[Photo]:
        ids = decode_ids(self.ids[indices])
        photos = self.db.photos.get_rows(ids)
        return [photos[id] for id in ids]

    def compute_fingerprints(self, indices: np.ndarray, adjacency: sparse.csr_matrix) -> list[str]:
        """Return a digest of the method, each photo of `indices` and its neighbors in `adjacency`."""
        cache = self.photo_fingerprints
        required = np.union1d(indices, adjacency[indices].indices)
        uncached = required[cache[required] == b""]
        cache[uncached] = [
            compute_fingerprint(*(entry.get_payload(self.db, photo) for entry in _PHOTO_INPUTS))
            for photo in self.load_photos(uncached)
        ]
        return [
            compute_fingerprint(
                METADATA_METHOD_FINGERPRINT if self.uses_metadata[index] else self.method_fingerprint,
                cache.item(index).decode(),
                sorted(decode_ids(cache[get_neighbors(adjacency, index)])),
            )
            for index in indices
        ]


def load_pose_inputs(db: Database, settings: DepthSettings) -> PoseInputs:
    """Read the metadata of all photos in `db`, and hash it together with the method in `settings`."""
    method_fingerprint = compute_method_fingerprint(db, settings)
    columns = read_columns(db.photos, ["sequence", *_METADATA_FIELDS], "ORDER BY sequence, rank")
    ids = columns["id"]
    positions = to_earth_centered(columns["lat"], columns["lon"])
    fix_hashes = hash_rows(columns["sequence"], columns["lat"], columns["lon"])
    uses_metadata = np.full(len(ids), settings.poses == "given")
    if settings.poses == "auto" and (imported_ids := list_imported_poses(db)):
        uses_metadata = np.isin(hash_rows(ids), hash_rows(np.array(imported_ids, bytes)))
    method_hashes = np.where(
        uses_metadata,
        np.uint64(hash_text(METADATA_METHOD_FINGERPRINT)),
        np.uint64(hash_text(method_fingerprint)),
    )
    input_columns = [column for entry in _PHOTO_INPUTS for column in entry.get_columns(db, columns)]
    view_graph = ViewGraph(positions, columns["sequence"])
    return PoseInputs(
        db=db,
        method_fingerprint=method_fingerprint,
        ids=ids,
        positions=positions,
        altitudes=_fill_missing_altitudes(columns["alt"], positions),
        is_repeated_fix=np.r_[False, fix_hashes[1:] == fix_hashes[:-1]],
        uses_metadata=uses_metadata,
        has_panoramas=hash_text("equirectangular") in columns["projection"],
        view_graph=view_graph,
        input_hashes=view_graph.hash_sequence_context(hash_rows(method_hashes, *input_columns)),
        photo_fingerprints=np.zeros(len(ids), f"S{FINGERPRINT_LENGTH}"),
    )


def batch_indices(mask: np.ndarray) -> list[np.ndarray]:
    """Return the indices where `mask` (N,) is True, in batches whose catalog rows fit in memory."""
    indices = np.flatnonzero(mask)
    return [indices[start : start + _BATCH_SIZE] for start in range(0, len(indices), _BATCH_SIZE)]


def _fill_missing_altitudes(altitudes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Replace each NaN in `altitudes` (N,) by the nearest photo's altitude, or by 0 if no photo has one."""
    filled = altitudes.copy()
    is_missing = np.isnan(altitudes)
    if is_missing.any() and not is_missing.all():
        _, nearest = KDTree(positions[~is_missing]).query(positions[is_missing])
        filled[is_missing] = altitudes[~is_missing][nearest]
    return np.nan_to_num(filled)
