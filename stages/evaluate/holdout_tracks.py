"""Tracks that are estimated again without the excluded photos, and cached next to the held-out depth.

The stored tracks were fitted to all photos, so they reveal where an object is in a held-out photo.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from stages.errors import CorruptFileError
from stages.geometry.cameras import DepthMap
from stages.geometry.instances import PhotoTracks, ViewObjects
from stages.grounding.retriever import ObjectLoader
from stages.store.database import Database
from stages.store.depths import load_depth_fingerprint
from stages.store.evaluation_caches import HoldoutDepthCache
from stages.store.instances import load_instances
from stages.store.schema import Photo, Pose
from stages.store.tracks import undistort_labels
from stages.utils.filesystem import atomic_write, remove_temporary_files
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import translate_decode_errors

_CACHED_BLOCK_COUNT = 8


@dataclass(frozen=True, eq=False)
class HoldoutTrackCache:
    """The tracks of the photos that an evaluation retrieves, in one file per block.

    Only those photos are tracked, because each tracked photo needs a held-out depth map.
    """

    db: Database
    directory: Path
    blocks: dict[str, list[str]]  # The photo ids in capture order, by the fingerprint of the block.

    @classmethod
    def open(
        cls,
        db: Database,
        depth_cache: HoldoutDepthCache,
        photo_ids: Iterable[str],
        block_indices: Mapping[str, tuple[int, int]],
    ) -> Self:
        """Return the cache for `photo_ids`. `block_indices` is the result of `load_block_indices`."""
        from stages.objects import TRACKING_VERSION

        ids_by_block = defaultdict(list)
        for photo_id in sorted(filter(block_indices.__contains__, photo_ids), key=block_indices.__getitem__):
            ids_by_block[block_indices[photo_id][0]].append(photo_id)
        blocks = {
            compute_fingerprint([(id, load_depth_fingerprint(db, id)) for id in ids]): ids
            for ids in ids_by_block.values()
        }
        version = compute_fingerprint(TRACKING_VERSION, db.stages.get_content_token("objects"))
        return cls(db, depth_cache.directory / "tracks" / version, blocks)

    def list_missing_blocks(self) -> list[str]:
        """Return the keys of the `blocks` whose file is missing or corrupt."""
        missing_keys = []
        for key in self.blocks:
            try:
                self._read_block(key)
            except CorruptFileError:
                missing_keys.append(key)
        return missing_keys

    def update_block(self, key: str, get_depth: Callable[[str], DepthMap]) -> None:
        """Track the block `key` with the depth maps of `get_depth`, and store the result."""
        from stages.objects.blocks import track_block

        ids = self.blocks[key]
        tracks = track_block(self.db, ids, get_depth)
        with atomic_write(self._get_path(key)) as temporary_path, temporary_path.open("wb") as stream:
            np.savez(
                stream,
                times=[tracks[id].time for id in ids],
                row_counts=[len(tracks[id].rows) for id in ids],
                rows=np.concatenate([tracks[id].rows for id in ids]),
            )

    def remove_outdated(self) -> None:
        """Delete the tracks of earlier versions and all temporary files. This needs the writer's lock."""
        for version_directory in self.directory.parent.glob("*/"):
            if version_directory != self.directory:
                shutil.rmtree(version_directory)
        remove_temporary_files(self.directory)

    def create_loader(self) -> ObjectLoader:
        """Return the `objects` argument of a `Street`. It never reads the stored tracks."""
        read_block = lru_cache(_CACHED_BLOCK_COUNT)(self._read_block)

        def load_objects(photo: Photo, pose: Pose) -> ViewObjects | None:
            if photo.id not in self._keys_by_photo:
                return None
            return ViewObjects(
                labels=undistort_labels(load_instances(self.db, photo.id).labels, photo, pose),
                tracks=read_block(self._keys_by_photo[photo.id])[photo.id],
                sequence=photo.sequence,
            )

        return load_objects

    @cached_property
    def _keys_by_photo(self) -> dict[str, str]:
        return {photo_id: key for key, ids in self.blocks.items() for photo_id in ids}

    def _read_block(self, key: str) -> dict[str, PhotoTracks]:
        path = self._get_path(key)
        with (
            translate_decode_errors(lambda: CorruptFileError(path, "Run this evaluation again.")),
            np.load(path) as stored,
        ):
            rows_by_photo = np.split(stored["rows"], np.cumsum(stored["row_counts"])[:-1])
            tracks = map(PhotoTracks, stored["times"].tolist(), rows_by_photo)
            return dict(zip(self.blocks[key], tracks, strict=True))

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.tracks"  # `swm check` reads every .npz file here as a depth map.


def load_block_indices(db: Database) -> dict[str, tuple[int, int]]:
    """Return, for each photo of `db` that can be tracked, the index of its block and its index within it."""
    from stages.objects.blocks import list_blocks  # Only a database with objects pays for this import.

    return {
        photo_id: (block_index, index)
        for block_index, block in enumerate(list_blocks(db))
        for index, photo_id in enumerate(block)
    }
