"""The files in a directory, in a form that is equal for two runs that produced the same results."""

import hashlib
import json
import sqlite3
from contextlib import closing

from safetensors.numpy import load_file

# Times, file signatures, and counts that depend on which run did the work.
_VOLATILE_KEYS = {"made", "seconds", "elapsed_s", "checksum", "files", "job", "stamp"}
_VOLATILE_FILES = "ingest.sqlite", "interpolate.plans.json.gz", "interpolate.report.json.gz", "state.pt"
_VOLATILE_DIRECTORIES = "tensorboard", "checklists"
_COMPARED_TABLES = {"photos", "poses", "attempts"}


def list_files(directory):
    """Return the files under `directory` by relative path, except lock files, which are never deleted."""
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(directory)): path for path in paths}


def is_temporary(name):
    """Return whether the relative path `name` is hidden, or is an SQLite journal."""
    return any(component.startswith(".") for component in name.split("/")) or name.endswith("-journal")


def read_artifacts(directory):
    """Return the comparable content of the files under `directory`, by relative path."""
    return {name: read_content(path) for name, path in list_files(directory).items() if path.suffix != ".crc"}


def read_content(path):
    """Return the content of `path` without its volatile values, or None if all of it is volatile."""
    if path.name in _VOLATILE_FILES or path.parent.name in _VOLATILE_DIRECTORIES:
        return None
    if path.suffix == ".sqlite":
        return _read_tables(path)
    if path.parent.name == "reports":
        return json.loads(path.read_bytes())["settings"]
    if path.suffix == ".json":
        return json.loads(path.read_bytes(), object_hook=_drop_volatile_keys)
    if path.suffix == ".safetensors":
        return {name: _hash_bytes(tensor.tobytes()) for name, tensor in load_file(path).items()}
    return _hash_bytes(path.read_bytes())


def _drop_volatile_keys(values):
    return {key: value for key, value in values.items() if key not in _VOLATILE_KEYS}


def _read_tables(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")} & _COMPARED_TABLES
        return {
            table: connection.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in tables
        }


def _hash_bytes(data):
    return hashlib.sha256(data).hexdigest()[:12]
