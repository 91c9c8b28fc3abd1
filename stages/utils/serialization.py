"""Reading and writing JSON and `.npy` files."""

import json
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from pydantic import BaseModel

from stages.errors import InputError
from stages.utils.filesystem import atomic_write


def to_json_value(value: Any) -> Any:
    """Convert settings, a path, a numpy value or a dataclass. This is the `default` hook of `json.dumps`."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "to_payload"):
        return value.to_payload()
    return value.tolist() if hasattr(value, "tolist") else asdict(value)


def encode_json(value: Any) -> bytes:
    """Return `value` as indented UTF-8 JSON. The surrogates of a non-UTF-8 file name become JSON escapes."""
    return json.dumps(value, indent=1, ensure_ascii=False, default=to_json_value).encode(
        errors="backslashreplace"
    )


def read_json(path: Path) -> Any:
    """Return the parsed content of the JSON file `path`."""
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any, *, shared_directory: bool = False) -> None:
    """Write `value` to `path` atomically. `shared_directory` is passed to `atomic_write`."""
    with atomic_write(path, shared_directory=shared_directory) as temporary_path:
        temporary_path.write_bytes(encode_json(value))


def write_array(path: Path, array: np.ndarray) -> None:
    """Write `array` as a `.npy` file, and raise OSError if the disk is full."""
    with path.open("wb") as stream:
        # On a real file object, np.save writes through C's stdio and can miss ENOSPC.
        np.save(SimpleNamespace(write=stream.write), array)


def require_supported_format(path: Path, version: int, max_version: int) -> None:
    """Raise InputError if the format `version` of `path` is newer than `max_version`."""
    if version > max_version:
        raise InputError(f"{path} has format {version}, and this swm reads up to {max_version}. Upgrade swm.")
