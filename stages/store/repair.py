"""The commands that error messages suggest for creating or restoring a file."""

import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from stages.store.layout import CATALOG_FILE
from stages.store.schema import SYNTH_DEVICE

_COMMAND_ARGUMENTS = {
    "ingest": "ingest PHOTOS",
    "exchange": "exchange import DIRECTORY",
    "instances": "depth",
    "tracks": "depth",
    "objects": "depth",
    "remove": "remove FILE",
    "carla": "synth --carla HOST:PORT",
}


def format_command(root: Path, stage: str) -> str:
    """Return the command line that runs `stage` on the database at `root`."""
    return f"swm {_COMMAND_ARGUMENTS.get(stage, stage)} --db {shlex.quote(str(root))}"


def format_repeat_command(root: Path, stage: str) -> str:
    """Return the command line of a `stage` that reproduces its output only with the original settings."""
    return f"{format_command(root, stage)} (with the same settings as before)"


def find_producer_command(root: Path, stage: str, photo_id: str | None = None) -> str:
    """Return the command that produces the output of `stage` for a photo, by default the last one added.

    The photos of a posed dataset come with their depth, from a command other than ingest or depth. The
    catalog identifies that command, because a stage record may be the very file that is corrupt.
    """
    clause = "WHERE id = :id" if photo_id else "ORDER BY photos.rowid DESC LIMIT 1"
    query = f"SELECT device, method FROM photos LEFT JOIN poses USING (id) {clause}"
    uri = f"{(root / CATALOG_FILE).absolute().as_uri()}?mode=rw"  # This mode never creates the file.
    row = None
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        row = connection.execute(query, {"id": photo_id}).fetchone()
    device, pose_method = row or ("", "")
    if stage == "tracks" or (stage == "instances" and device != SYNTH_DEVICE):
        return format_command(root, stage)
    if device == SYNTH_DEVICE:
        return format_repeat_command(root, "synth")
    if pose_method == "exact":
        return format_repeat_command(root, "carla" if device else "exchange")
    if stage == "ingest" and photo_id:
        alternative = (
            f"if the source no longer exists, pass this file's path to: {format_command(root, 'remove')}"
        )
        return f"{format_command(root, stage)} ({alternative})"
    return format_command(root, stage)
