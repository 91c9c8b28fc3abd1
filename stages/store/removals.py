"""The photos that `swm remove` deleted. The list is a file of its own, so it outlives the SQLite files."""

from collections.abc import Iterable
from dataclasses import dataclass

from stages.store.damage import Damaged
from stages.store.database import Database
from stages.store.files import as_record, read_record, write_json
from stages.store.stamps import stamp

_FILE_NAME = "removed.json"


@dataclass(frozen=True)
class Removal:
    """What identifies a removed photo in its source. The field names are stored."""

    id: str
    name: str
    lat: float
    lon: float
    heading: float | None
    pixel_digest: str | None  # `Receipt.picture`, if the photo had a receipt
    max_width: int  # at which `pixel_digest` was computed
    origins: list[str]  # the ids of its `Origin` rows


def load_removals(db: Database) -> dict[str, Removal]:
    """Return the removals by photo id."""
    path = db.artifact(_FILE_NAME)
    try:
        return {row["id"]: Removal(**row) for row in read_record(path, ["photos"])["photos"]}
    except FileNotFoundError:
        return {}
    except ValueError as error:
        remedy = "Restore it, or delete it. Without it, the next ingest adds the removed photos again."
        raise Damaged(path, remedy) from error


def get_removals_stamp(db: Database) -> str | None:
    """Return a value that changes whenever the list does."""
    return stamp(db.artifact(_FILE_NAME))


def save_removals(db: Database, removals: Iterable[Removal]) -> None:
    write_json(db.artifact(_FILE_NAME), as_record({"photos": list(removals)}))
