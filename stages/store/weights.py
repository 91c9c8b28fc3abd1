"""Digests of the weights of named models, so that a result is keyed by content and not by name."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stages.store.database import Database
from stages.store.files import as_record, fingerprint, read_record, write_json
from stages.store.stamps import stamp

_CACHE = "checklists/weights.json"
_WEIGHT_PATTERNS = "*.safetensors", "*.bin", "*.pt", "*.pth"  # in the order in which loaders prefer them


def get_weights_digest(db: Database, name: str, download: Callable[[], object]) -> str:
    """Return a digest of the weights and configuration of `name`, a directory or a hub id.

    The files are read only if their sizes or modification times have changed. A model that is not on this
    machine keeps its last digest. If it has none, `download` is called to fill the hub's cache.
    """
    cache = _read_cache(db)
    if not (paths := find_model_files(name)):
        if name in cache:
            return cache[name]["digest"]
        download()
        if not (paths := find_model_files(name)):
            return name  # the loader reports it, or it reads a cache that this process cannot see
    stamps = get_files_stamp(paths)
    if cache.get(name, {}).get("stamps") != stamps:
        cache[name] = {"stamps": stamps, "digest": fingerprint([_hash_file(path) for path in paths])}
        write_json(db.artifact(_CACHE), as_record({"models": cache}))
    return cache[name]["digest"]


def find_model_files(name: str) -> list[Path]:
    """Return the weight and configuration files of `name`, or [] if this machine has no weights for it."""
    directory = Path(name) if Path(name).is_dir() else _find_hub_snapshot(name)
    for pattern in _WEIGHT_PATTERNS:
        if directory and (weights := sorted(directory.glob(pattern))):
            return [path for path in (*weights, *sorted(directory.glob("*config.json"))) if path.is_file()]
    return []


def get_files_stamp(paths: list[Path]) -> str:
    """Return a value that changes when one of the files is replaced or written to."""
    return fingerprint([(path.resolve().name, stamp(path)) for path in paths])


def _find_hub_snapshot(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache  # only a named model pays for this import

    with suppress(ValueError):  # `name` is not a valid hub id
        if isinstance(path := try_to_load_from_cache(name, "config.json"), str):
            return Path(path).parent
    return None


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _read_cache(db: Database) -> dict[str, dict[str, str]]:
    try:
        return dict(read_record(db.artifact(_CACHE), ["models"])["models"])
    except (FileNotFoundError, ValueError):
        return {}
