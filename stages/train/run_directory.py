"""The directory of a run: its lock, its identity, and the state from which it resumes.

The identity of a run is a fingerprint of everything that determines its weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from stages.errors import CorruptFileError, InputError
from stages.model.loading.registry import CHECKPOINT_FILENAME
from stages.store.results import RUN_FORMAT, RUN_RECORD_FILE, load_run_record, save_run_record
from stages.train.settings import TrainSettings
from stages.utils.filesystem import (
    atomic_write,
    lock_directory,
    remove_temporary_files,
    require_empty_directory,
)
from stages.utils.integrity import translate_decode_errors, verify_zip_checksums
from stages.utils.serialization import require_supported_format

CACHE_DIRECTORY = "cache"
_STATE_FILENAME = "state.pt"


@contextmanager
def lock_run_directory(directory: Path, identity: str, settings: TrainSettings) -> Iterator[None]:
    """Lock `directory` for the run with `identity`. Another run or other files in it raise InputError."""
    _check_ownership(
        directory, identity
    )  # This comes first, because locking creates a file in the directory.
    with lock_directory(directory, f"Another swm train is running in {directory}."):
        _check_ownership(directory, identity)
        for subdirectory in directory, *directory.glob("*/"), *directory.glob("*/*/"):
            remove_temporary_files(subdirectory)
        save_run_record(directory, identity, settings)
        yield


def save_state(directory: Path, state: dict[str, Any]) -> None:
    """Write the trainer's `state` atomically to state.pt in `directory`."""
    with atomic_write(directory / _STATE_FILENAME) as temporary_path, temporary_path.open("wb") as file:
        try:
            torch.save(state | {"format": RUN_FORMAT}, file)
        except (
            RuntimeError
        ) as error:  # On a full disk, torch's failure to close the archive masks the OSError.
            raise (error.__context__ or error) from None


def load_state(directory: Path) -> dict[str, Any] | None:
    """Return the trainer's state in `directory`, or None if it has saved none."""
    path = directory / _STATE_FILENAME
    if not path.exists():
        return None
    advice = "Delete it and rerun the command, which trains this phase from its start."
    with translate_decode_errors(lambda: CorruptFileError(path, advice)):
        verify_zip_checksums(path)
        state = dict(torch.load(path, "cpu", weights_only=True))
    require_supported_format(path, state.get("format", 1), RUN_FORMAT)
    return state


def read_run_identity(directory: Path) -> str | None:
    """Return the identity of the run in `directory`, or None if it has saved no state and no model."""
    result_paths = _list_results(directory)
    return _read_identity(directory, result_paths) if result_paths else None


def _check_ownership(directory: Path, identity: str) -> None:
    result_paths = _list_results(directory)
    stored_identity = _read_identity(directory, result_paths)
    if not stored_identity:
        require_empty_directory(directory, "--out", ignore=(".*", CACHE_DIRECTORY))
    if result_paths and stored_identity != identity:
        raise InputError(f"{directory} contains a run with other settings or data. Choose another --out.")


def _list_results(directory: Path) -> list[Path]:
    """Return the checkpoints and states of all phases."""
    patterns = (pattern for name in (CHECKPOINT_FILENAME, _STATE_FILENAME) for pattern in (name, f"*/{name}"))
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _read_identity(directory: Path, result_paths: list[Path]) -> str | None:
    """Read the identity from the run record or, if that is corrupt or missing, from a state."""
    with suppress(OSError, ValueError, KeyError):
        return str(load_run_record(directory)["fingerprint"])
    if not (directory / CACHE_DIRECTORY).is_dir():
        return None
    states = (load_state(path.parent) or {} for path in result_paths if path.name == _STATE_FILENAME)
    identity = next((state.get("identity") for state in states), None)
    if not identity and (directory / RUN_RECORD_FILE).exists():
        raise CorruptFileError(
            directory / RUN_RECORD_FILE, "Delete it and rerun the command, or choose another --out."
        )
    return identity
