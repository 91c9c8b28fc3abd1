"""The names of the files in a database directory."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from stages.utils.filesystem import atomic_write

FORMAT_VERSION = 1
FORMAT_FILE = "swm.json"
CATALOG_FILE = "catalogue.sqlite"
INGEST_FILE = "ingest.sqlite"
SQLITE_FILES = CATALOG_FILE, INGEST_FILE
REMOVALS_FILE = "removed.json"
REPORTS_DIRECTORY = "reports"
SETTINGS_DIRECTORY = "settings"
MANIFESTS_DIRECTORY = "checklists"
MARKERS_DIRECTORY = "damaged"

STAGE_OUTPUT_FILES = {"index": "index.npy", "pair": "pairs.jsonl"}
"""The output of each stage that writes a single file."""

ItemType = Literal["photos", "masks", "points", "depth", "instances", "tracks", "clips"]
"""An item is a file that exists per photo or per clip. Its type is also the name of its directory."""

ITEM_SUFFIXES: dict[ItemType, str] = {
    "photos": ".jpg",
    "masks": ".png",
    "points": ".npz",
    "depth": ".npz",
    "instances": ".npz",
    "tracks": ".npz",
    "clips": ".npz",
}
IMAGE_ITEM_TYPES: tuple[ItemType, ...] = "photos", "masks"
"""The items that ingest stores for a photo."""

OBJECT_ITEM_TYPES: tuple[ItemType, ...] = "tracks", "instances"
"""The items that describe a photo's objects. Tracks refer to instances, so they are deleted first."""

SHARD_PATTERN = "??/"
"""Items are split over 256 shard directories, named after the first two hex digits of their ids."""


def get_item_path(root: Path, item_type: ItemType, id: str) -> Path:
    """Return the path of the item `id` of `item_type` in the database directory `root`."""
    return root / item_type / id[:2] / f"{id}{ITEM_SUFFIXES[item_type]}"


def write_item(root: Path, item_type: ItemType, id: str) -> AbstractContextManager[Path]:
    """Return the `atomic_write` context of an item.

    The temporary file is above the shard, so the cleanup after a crash never has to list the items.
    """
    return atomic_write(get_item_path(root, item_type, id), temporary_directory=root / item_type)
