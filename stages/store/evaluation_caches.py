"""The caches of `swm evaluate`: partial scores, and depth that was estimated without the test photos."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from stages.errors import CorruptFileError
from stages.geometry.cameras import DepthMap
from stages.store.depths import load_depth_fingerprint, read_depth, read_depth_fingerprint, write_depth
from stages.store.directory import DatabaseDirectory
from stages.store.layout import get_item_path, write_item
from stages.utils.filesystem import atomic_write, remove_temporary_files
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import translate_decode_errors


class ScoreCache:
    """The partial scores of the evaluation with `settings`. Nothing is stored if `db` is read-only."""

    def __init__(self, db: DatabaseDirectory, settings: Any) -> None:
        self._directory = db.get_path("evaluations") / f"{compute_fingerprint(settings)}.unfinished"

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays that were saved under `key`, or None if they are missing or corrupt."""
        path = self._directory / f"{key}.npz"
        with suppress(ValueError), translate_decode_errors(ValueError), np.load(path) as stored:
            return dict(stored)
        return None

    def save(self, key: str, arrays: dict[str, Any]) -> None:
        with suppress(OSError), atomic_write(self._directory / f"{key}.npz") as temporary_path:
            np.savez(temporary_path, **arrays)

    def clear_scores(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)


@dataclass(frozen=True, eq=False)
class HoldoutDepthCache:
    """Depth maps estimated without some photos. They are valid until the depth stage changes its output."""

    db: DatabaseDirectory
    directory: Path

    @classmethod
    def open(cls, db: DatabaseDirectory, excluded_ids: Collection[str]) -> Self:
        """Return the cache of depth that was estimated without the photos `excluded_ids`."""
        record = db.stages.load_record("depth")
        depth_version = (record.content_token, record.settings) if record else (None, None)
        version_directory = db.get_path("holdout") / compute_fingerprint(*depth_version)
        return cls(db, version_directory / compute_fingerprint(sorted(excluded_ids)))

    def __contains__(self, id: str) -> bool:
        """Return whether the map of the photo `id` is cached, current and readable."""
        if read_depth_fingerprint(self._get_path(id)) != self._compute_fingerprint(id):
            return False
        try:
            self.load(id)
        except CorruptFileError:
            return False
        return True

    def load(self, id: str) -> DepthMap:
        path = self._get_path(id)
        with translate_decode_errors(lambda: CorruptFileError(path, "Run this evaluation again.")):
            return read_depth(path)

    def save(self, id: str, depth: DepthMap) -> None:
        with write_item(self.directory, "depth", id) as temporary_path:
            write_depth(temporary_path, depth, self._compute_fingerprint(id))

    def remove_outdated(self) -> None:
        """Delete the maps of earlier depth versions and all temporary files. This needs the writer's lock."""
        for version_directory in self.db.get_path("holdout").glob("*/"):
            if version_directory != self.directory.parent:
                shutil.rmtree(version_directory)
        remove_temporary_files(self.directory / "depth")

    def _get_path(self, id: str) -> Path:
        return get_item_path(self.directory, "depth", id)

    def _compute_fingerprint(self, id: str) -> str:
        return compute_fingerprint(load_depth_fingerprint(self.db, id))
