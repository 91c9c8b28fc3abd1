"""The "Next:" hint at the end of a summary. It names only a command that can run exactly as it is printed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stages.store.database import Database

_MIN_SFM_PHOTO_COUNT = 2


def append_next_command(summary: str, db: "Database", photo_count: int) -> str:
    """Return `summary`, with the command for depth or index if `db`, of `photo_count` photos, needs one."""
    if db.stages.get_state("ingest") != "current":
        return summary
    if db.stages.get_state("depth") != "current":
        can_solve_poses = photo_count >= _MIN_SFM_PHOTO_COUNT
        return f"{summary} Next: {db.format_command('depth')}" if can_solve_poses else summary
    if db.stages.get_state("index") != "current":
        return f"{summary} Next: {db.format_command('index')}"
    return summary
