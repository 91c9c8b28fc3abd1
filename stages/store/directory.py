"""The paths, tables and records of a database directory."""

from contextlib import AbstractContextManager
from pathlib import Path

from stages.store import layout
from stages.store.corruption import CorruptionMarkers
from stages.store.layout import ItemType
from stages.store.repair import format_command
from stages.store.schema import PHOTO_SCHEMA, POSE_ATTEMPT_SCHEMA, POSE_SCHEMA
from stages.store.sqlite import Table
from stages.store.stage_records import StageRecords


class DatabaseDirectory:
    """The base class of `Database`, on which the readers, writers and migrations of this package operate.

    `photos`, `poses` and `pose_attempts` are the tables of the catalog, `stages` has the record of each
    stage, and `corruption` has the markers of unreadable items.
    """

    def __init__(self, root: Path, stages: StageRecords) -> None:
        self.root = root
        self.photos = Table(root, PHOTO_SCHEMA)
        self.poses = Table(root, POSE_SCHEMA)
        self.pose_attempts = Table(root, POSE_ATTEMPT_SCHEMA)
        self.stages = stages
        self.corruption = CorruptionMarkers(root)

    @property
    def is_locked(self) -> bool:
        """Whether this object holds the writer's lock."""
        return self.stages.lock_time is not None

    def get_path(self, name: str) -> Path:
        """Return the path of a top-level file or directory. Stages use the functions of `store` instead."""
        return self.root / name

    def get_item_path(self, item_type: ItemType, id: str) -> Path:
        """Return the path of the item of `item_type` that belongs to the photo or clip `id`."""
        return layout.get_item_path(self.root, item_type, id)

    def write_item(self, item_type: ItemType, id: str) -> AbstractContextManager[Path]:
        """Return a context that yields a temporary path, which replaces the item if the block succeeds."""
        return layout.write_item(self.root, item_type, id)

    def remove_item_files(self, id: str, *item_types: ItemType) -> None:
        for item_type in item_types:
            self.get_item_path(item_type, id).unlink(missing_ok=True)

    def format_command(self, stage: str) -> str:
        """Return the command line that runs `stage` on this database."""
        return format_command(self.root, stage)
