"""The clips that `swm interpolate` planned for each sequence. It is a cache that avoids planning again."""

from typing import NamedTuple

from stages.store.directory import DatabaseDirectory
from stages.utils.integrity import read_record, write_record

_PLANS_FILE = "interpolate.plans.json.gz"


class PlannedClip(NamedTuple):
    id: str
    first_photo_id: str
    last_photo_id: str
    frame_count: int


def load_clip_plans(db: DatabaseDirectory) -> dict[str, list[PlannedClip]]:
    """Return the clips of each sequence by the fingerprint of its inputs, or {} if the file is unreadable."""
    try:
        plans = read_record(db.get_path(_PLANS_FILE))
    except (FileNotFoundError, ValueError):
        return {}
    field_count = len(PlannedClip._fields)  # Further values of a stored clip are ignored.
    return {key: [PlannedClip(*clip[:field_count]) for clip in clips] for key, clips in plans.items()}


def save_clip_plans(db: DatabaseDirectory, plans: dict[str, list[PlannedClip]]) -> None:
    """Store `plans`, the clips of each sequence by the fingerprint of its inputs, in `db`."""
    write_record(db.get_path(_PLANS_FILE), plans)
