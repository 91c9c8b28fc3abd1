"""Opening a database, its layout on disk, and the record of which stages are current."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from stages.errors import InputError
from stages.store import files, remedies, sql
from stages.store.damage import Damaged, damaged_file, file_note
from stages.store.files import fingerprint
from stages.store.pages import forget_checksum
from stages.store.records import Photo, Pose
from stages.store.remedies import CATALOGUE
from stages.store.table import Table

FORMAT = 1
_MARKER = "swm.json"
_SUFFIXES = {"photos": ".jpg", "masks": ".png", "points": ".npz", "depth": ".npz", "clips": ".npz"}
_INPUT_OF = {"depth": "ingest", "index": "depth", "pair": "index"}
_RECORD_KEYS = "inputs", "settings", "content", "report"
_CLOCK_SLACK_S = 2  # the coarsest modification times

TABLE_FILES = CATALOGUE, "ingest.sqlite"
PRODUCTS = {"index": "index.npy", "pair": "pairs.jsonl"}
"""The stages that make one file."""

ALGORITHM_VERSIONS = {"ingest": 1, "depth": 1, "index": 2, "pair": 2}
"""Raise a stage's version when its algorithm is corrected, so that its earlier results are stale."""

Stage = Literal["ingest", "depth", "index", "pair"]
State = Literal["missing", "stale", "current"]


class Database:
    """A folder that holds everything the stages make. It can be moved or copied."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root)
        try:
            version = int(files.read_json(self.root / _MARKER)["format"])
        except (FileNotFoundError, NotADirectoryError):
            if _has_stage_files(self.root):
                raise Damaged(self.root / _MARKER, f"Run: {self.command('check')}") from None
            raise InputError(f"{root} is not a database. Run: {self.command('ingest')}") from None
        except (ValueError, LookupError, TypeError) as error:
            raise Damaged(self.root / _MARKER, f"Run: {self.command('check')}") from error
        files.refuse_newer(self.root, version, FORMAT)
        self.photos: Table[Photo] = Table(self.root / CATALOGUE, "photos", Photo, "sequence, rank")
        self.poses: Table[Pose] = Table(self.root / CATALOGUE, "poses", Pose)
        self.writing_since: float | None = None  # Unix seconds, while this object holds the lock

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens it anew, and so refuses to write where the database is not mounted."""
        return _open_shared, (self.root,)

    @classmethod
    def create(cls, root: Path | str) -> "Database":
        """Open the database at `root` to add photos, making it first if the folder is new or empty."""
        root = Path(root)
        # In this order, since a second creator may write the marker and then other files at any moment.
        occupied = root.is_file() or any(root.glob("[!.]*"))
        if not is_database(root):
            if occupied:
                raise InputError(f"{root} holds other files. Choose a new or empty folder for the database.")
            write_marker(root)
        db = cls(root)
        db._mend_tables()
        db.photos.create()
        db.poses.create()
        return db

    @staticmethod
    def locate(root: Path | None = None) -> Path:
        """`root`, else SWM_DB, else the current folder, else the one database directly inside it."""
        if named := root or os.environ.get("SWM_DB"):
            return Path(named)
        if is_database(Path()):
            return Path()
        found = sorted(filter(is_database, Path().glob("*/")))
        if len(found) != 1:
            here = f"Several databases here ({', '.join(map(str, found))})" if found else "No database here"
            raise InputError(f"{here}. Name one with --db; `swm ingest PHOTOS --db DB` makes a new one.")
        return found[0]

    def item(self, kind: str, id: str) -> Path:
        """The file of one photo, mask, depth map or clip; 256 subfolders keep each folder small."""
        return self.root / kind / id[:2] / f"{id}{_SUFFIXES[kind]}"

    def artifact(self, name: str) -> Path:
        """A file or folder that exists once in a database. For the modules of this package only."""
        return self.root / name

    @contextmanager
    def writing(self, *, migrate: bool = True) -> Iterator[None]:
        """Hold the database for one stage, and clear away what a killed one left. A second is refused.

        With `migrate`, what an earlier release stored is updated first.
        """
        from stages.store import migrations  # it imports this module

        with files.exclusive(self.root, f"Another swm command is writing to {self.root}."):
            self.writing_since = time.time()
            try:
                self._sweep()
                if migrate:
                    migrations.migrate(self)
                yield
                self._sweep()  # a worker may have been killed, and its task run again
                for name in TABLE_FILES:
                    sql.vouch(self.root / name)
            finally:
                self.writing_since = None

    @contextmanager
    def reading(self) -> Iterator[Callable[[], None]]:
        """For work without the lock. Yields a check, to call before a result is kept, that nothing changed.

        An error in the block is put down to a writer if there has been one.
        """

        before, paired = self.version(), self.record("pair")
        refusal = InputError(
            f"Another swm command changed {self.root} while this one read it. Wait for it, then try again."
        )

        def confirm() -> None:
            if self.version() != before:
                raise refusal

        try:
            yield confirm
        except Exception as error:
            # Whatever adds or removes a clip drops the record of the pairs.
            if self.version() != before or self.record("pair") != paired:
                raise refusal from error
            raise

    def version(self) -> str:
        """Changes with the photos, their poses, their depth or the index."""
        return fingerprint(
            [(self.record(stage) or {}).get("content") for stage in ("ingest", "depth", "index")]
        )

    def begin(self, stage: Stage) -> None:
        """Call before a stage changes anything, so that a run that is cut short never counts as done."""
        if (file := self._record_file(stage)).exists():
            file.unlink(missing_ok=True)
            files.sync_folder(file.parent)

    def finish(
        self,
        stage: Stage,
        report: Any,
        settings: Any = None,
        content: str | None = None,
        seal: str | None = None,
    ) -> None:
        """Record a finished run. Later stages stay current while `content`, a fingerprint, stays the same."""
        record = {
            "version": ALGORITHM_VERSIONS[stage],
            "inputs": self._inputs(stage),
            "settings": settings,
            "content": content or uuid.uuid4().hex,
            "seal": seal,
            "report": report,
        }
        if stage in PRODUCTS and (product := self.root / PRODUCTS[stage]).exists():
            record["crc32"] = files.file_checksum(product)
            file_note(product).unlink(missing_ok=True)
        self._sync_folders()
        files.write_json(self._record_file(stage), files.as_record(record))

    def record(self, stage: str) -> dict[str, Any] | None:
        """What `finish` stored. None if it is missing or damaged, so that the stage runs again."""
        try:
            return files.read_record(self._record_file(stage), _RECORD_KEYS)
        except (FileNotFoundError, ValueError):
            return None

    def state(self, stage: str, settings: Any = None) -> State:
        """Stale: its inputs or algorithm changed, its file is damaged, or `settings`, if given, differ."""
        record = self.record(stage)
        if record is None:
            return "missing"
        if _is_outdated(stage, record) or (stage == "pair" and self._has_unblurred_clips(record)):
            return "stale"
        upstream = stage not in _INPUT_OF or self.state(_INPUT_OF[stage]) == "current"
        same = settings is None or fingerprint(settings) == fingerprint(record["settings"])
        whole = stage not in PRODUCTS or not file_note(self.root / PRODUCTS[stage]).exists()
        return (
            "current" if upstream and same and whole and record["inputs"] == self._inputs(stage) else "stale"
        )

    def has_outdated_algorithm(self, stage: str) -> bool:
        """Return whether the stage's record is from an earlier version of its algorithm."""
        record = self.record(stage)
        return record is not None and _is_outdated(stage, record)

    def require(self, stage: str) -> None:
        """Refuse unless `stage` is current, naming the first command that has to run."""
        if stage in _INPUT_OF:
            self.require(_INPUT_OF[stage])
        else:
            sql.glance(self.root / CATALOGUE)
        if (state := self.state(stage)) != "current":
            problem = "has not finished on" if state == "missing" else "is out of date in"
            raise self.damage(stage) or InputError(
                f"The {stage} stage {problem} {self.root}. Run: {self.remedy(stage)}"
            )

    def damage(self, stage: str) -> Damaged | None:
        """The error for a stage's record that cannot be read, or for its one file if that was reported."""
        if (file := self._record_file(stage)).exists() and not self.record(stage):
            return Damaged(file, f"Run: {self.remedy(stage)}")
        if stage in PRODUCTS and file_note(self.root / PRODUCTS[stage]).exists():
            return self.damaged_product(stage)
        return None

    def verify_product(self, stage: str) -> None:
        """Raise Damaged unless the one file of `stage` is as that stage left it."""
        stored, file = (self.record(stage) or {}).get("crc32"), self.root / PRODUCTS[stage]
        if not file.exists() or (stored is not None and stored != files.file_checksum(file)):
            raise self.damaged_product(stage)

    def damaged_product(self, stage: str) -> Damaged:
        return damaged_file(self.root / PRODUCTS[stage], f"Run: {self.command(stage)}")

    def command(self, stage: str) -> str:
        return remedies.command(self.root, stage)

    def remedy(self, stage: str) -> str:
        """The command that finishes `stage` here. Photos do not always come from ingest."""
        return remedies.maker(self.root, stage) if stage == "ingest" else self.command(stage)

    def _has_unblurred_clips(self, record: dict[str, Any]) -> bool:
        from stages.store.migrations import find_unblurred_clips  # it imports this module

        # A record with a version was written after the migration that deletes such clips.
        return "version" not in record and bool(find_unblurred_clips(self))

    def _sweep(self) -> None:
        for name in "", "reports", "settings", "checklists", *_SUFFIXES:
            files.sweep(self.root / name)
        files.sweep_drafts(self.root)

    def _mend_tables(self) -> None:
        """A stage can fill a damaged SQLite file again only once it is out of the way."""
        for file in (self.root / name for name in TABLE_FILES):
            if lost := not (file.exists() and file.stat().st_size):
                forget_checksum(file)  # a new file counts its transactions from the start
            if (lost and file.name == CATALOGUE and self.record("ingest")) or sql.needs_mending(file):
                with self.writing():
                    self.begin("ingest")
                    if sql.needs_mending(file):
                        sql.set_aside(file)
            file_note(file).unlink(missing_ok=True)

    def _sync_folders(self) -> None:
        """So that a record never outlives, in a power cut, the names of the files that it speaks for."""
        since, kinds = (self.writing_since or time.time()) - _CLOCK_SLACK_S, map(self.artifact, _SUFFIXES)
        for folder in (
            self.root,
            *(one for kind in kinds if kind.exists() for one in (kind, *kind.glob("??"))),
        ):
            if folder.stat().st_mtime >= since:
                files.sync_folder(folder)

    def _inputs(self, stage: str) -> str | None:
        record = self.record(_INPUT_OF[stage]) if stage in _INPUT_OF else None
        return record["content"] if record else None

    def _record_file(self, stage: str) -> Path:
        return self.root / "reports" / f"{stage}.json"


def is_database(folder: Path) -> bool:
    """Return whether `folder` is a database, even one whose `swm.json` is missing."""
    return _exists(folder / _MARKER) or _has_stage_files(folder)


def _has_stage_files(directory: Path) -> bool:
    """One file with a matching name is not enough, because it may belong to another program."""
    return sum(_exists(directory / name) for name in (*TABLE_FILES, "reports/ingest.json")) >= 2


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises in a folder that is not readable)


def _is_outdated(stage: str, record: dict[str, Any]) -> bool:
    # Records had no version up to swm 0.2, which wrote the key "seal" and had version 2 of index and pair.
    return bool(record.get("version", 2 if "seal" in record else 1) < ALGORITHM_VERSIONS[stage])


def write_marker(root: Path) -> None:
    with files.publish(root / _MARKER) as partial:
        partial.write_bytes(files.as_json({"format": FORMAT}))


def _open_shared(root: Path) -> Database:
    if not (root / _MARKER).exists():
        raise InputError(
            f"A worker cannot see {root}. The database must be on storage that every node mounts at one path."
        )
    return Database(root)
