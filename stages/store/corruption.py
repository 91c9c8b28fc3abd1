"""Corruption markers: empty files that tell a stage which of its outputs a reader found unreadable."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from stages.errors import CorruptFileError
from stages.store.layout import MARKERS_DIRECTORY, ItemType, get_item_path
from stages.store.repair import find_producer_command
from stages.utils.integrity import translate_decode_errors

_PRODUCER_STAGES = {
    "photos": "ingest",
    "masks": "ingest",
    "points": "depth",
    "depth": "depth",
    "instances": "instances",
    "tracks": "tracks",
    "clips": "interpolate",
}


@dataclass(frozen=True)
class CorruptionMarkers:
    """The markers of the items in the database at `root`."""

    root: Path

    def guard_item(self, item_type: ItemType, id: str) -> AbstractContextManager[None]:
        """Return a context for reading an item, in which a failure marks it and raises CorruptFileError."""
        return translate_decode_errors(lambda: self.mark_item(item_type, id))

    def mark_item(self, item_type: ItemType, id: str, command: str | None = None) -> CorruptFileError:
        """Mark an item as corrupt, and return an error that names `command` or the item's producer."""
        _create_marker(self._get_marker_path(item_type, id))
        command = command or find_producer_command(self.root, _PRODUCER_STAGES[item_type], id)
        return CorruptFileError(get_item_path(self.root, item_type, id), f"Run: {command}")

    def is_marked(self, item_type: ItemType, id: str) -> bool:
        return self._get_marker_path(item_type, id).exists()

    def list_ids(self, *item_types: ItemType) -> set[str]:
        """Return the ids that are marked as corrupt for any of `item_types`."""
        directories = (self.root / MARKERS_DIRECTORY / item_type for item_type in item_types)
        return {marker.name for directory in directories for marker in directory.glob("??/*")}

    def clear_markers(self, item_type: ItemType, ids: Iterable[str]) -> None:
        """Delete the markers of items that have been recreated or removed."""
        for id in ids:
            self._get_marker_path(item_type, id).unlink(missing_ok=True)

    def _get_marker_path(self, item_type: ItemType, id: str) -> Path:
        return self.root / MARKERS_DIRECTORY / item_type / id[:2] / id


def mark_file_corrupt(path: Path, repair_hint: str) -> CorruptFileError:
    """Mark a file at the top level of a database as corrupt, and return the error to raise."""
    _create_marker(_get_file_marker_path(path))
    return CorruptFileError(path, repair_hint)


def is_file_marked(path: Path) -> bool:
    """Return whether the file `path` is marked as corrupt."""
    return _get_file_marker_path(path).exists()


def clear_file_marker(path: Path) -> None:
    """Delete the corruption marker of the file `path`, if it has one."""
    if is_file_marked(path):  # On a read-only file system, even unlinking a missing file is an error.
        _get_file_marker_path(path).unlink(missing_ok=True)


def _get_file_marker_path(path: Path) -> Path:
    return path.parent / MARKERS_DIRECTORY / path.name


def _create_marker(marker_path: Path) -> None:
    with suppress(OSError):  # A read-only database cannot be marked, and no stage could repair it.
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.touch()
