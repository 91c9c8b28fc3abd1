"""Atomic writes, staging directories and directory locks."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock, Timeout

from stages.errors import InputError

_TOKEN_LENGTH = 12
_TOKEN_PATTERN = "[0-9a-f]" * _TOKEN_LENGTH
_TEMPORARY_SUFFIX = ".partial"
_STAGING_LOCK_SUFFIX = ".draft.lock"
_HIDDEN_FILES = (".*",)


@contextmanager
def atomic_write(
    path: Path, *, shared_directory: bool = False, temporary_directory: Path | None = None
) -> Iterator[Path]:
    """Yield a hidden temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    The temporary file is in `temporary_directory`, by default the parent of `path`. If the process is killed,
    the file remains until the directory's only writer calls `remove_temporary_files`. Pass
    `shared_directory=True` if other commands may write to the directory: the file is then in a staging
    directory that the next such write cleans up, at the cost of one directory listing per call.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    directory = temporary_directory or path.parent
    with ExitStack() as stack:
        if shared_directory:
            temporary_path = stack.enter_context(staging_directory(directory)) / path.name
        else:
            temporary_path = directory / f".{_create_token()}{_TEMPORARY_SUFFIX}{path.suffix}"
            stack.callback(temporary_path.unlink, missing_ok=True)
        yield temporary_path
        fsync_and_rename(temporary_path, path)


def remove_temporary_files(directory: Path) -> None:
    """Delete the files that `atomic_write` was writing in `directory` when its process was killed."""
    for path in directory.glob(f".{_TOKEN_PATTERN}{_TEMPORARY_SUFFIX}*"):
        path.unlink(missing_ok=True)


@contextmanager
def staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden, empty directory in `parent`.

    It is deleted when the block ends or, if the process is killed, by the next call for the same `parent`.
    """
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_staging(parent)
    lock_path = parent / f".{_create_token()}{_STAGING_LOCK_SUFFIX}"
    directory = lock_path.with_suffix("")
    try:
        with FileLock(lock_path):
            directory.mkdir()
            yield directory
    finally:
        _remove_staging_directory(lock_path)


def remove_abandoned_staging(parent: Path) -> None:
    """Delete the staging directories in `parent` whose process has exited."""
    for lock_path in parent.glob(f".{_TOKEN_PATTERN}{_STAGING_LOCK_SUFFIX}"):
        _remove_staging_directory(lock_path)


def _remove_staging_directory(lock_path: Path) -> None:
    with suppress(OSError):  # The directory is in use, or belongs to another user.
        with FileLock(lock_path, blocking=False), suppress(FileNotFoundError):
            shutil.rmtree(lock_path.with_suffix(""))
        # The lock file is deleted last, because the next cleanup finds the directory through it.
        lock_path.unlink()


@contextmanager
def lock_directory(directory: Path, busy_message: str) -> Iterator[None]:
    """Hold the writer's lock of `directory`, or raise InputError with `busy_message` without waiting.

    The operating system releases the lock if the process is killed.
    """
    lock = FileLock(directory / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{busy_message} Wait for it to finish.") from None
    try:
        yield
    finally:
        lock.release()


def fsync_and_rename(source: Path, destination: Path) -> None:
    """Flush `source` to disk and rename it, so that a power failure cannot leave `destination` truncated."""
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    source.replace(destination)


def fsync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk. File systems that reject the call do not need it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_empty_directory(directory: Path, ignore: Collection[str] = _HIDDEN_FILES) -> bool:
    """Return whether `directory` is absent or contains only names that match a glob pattern in `ignore`."""
    if directory.is_file():
        return False
    return all(any(fnmatchcase(path.name, pattern) for pattern in ignore) for path in directory.glob("*"))


def require_empty_directory(
    directory: Path, purpose: str = "", ignore: Collection[str] = _HIDDEN_FILES
) -> None:
    """Raise InputError unless `is_empty_directory`. `purpose`, such as "--out", completes the message."""
    if not is_empty_directory(directory, ignore):
        problem = "is a file" if directory.is_file() else "contains other files"
        suffix = f" for {purpose}" if purpose else ""
        raise InputError(f"{directory} {problem}. Choose a new or empty directory{suffix}.")


def _create_token() -> str:
    return uuid.uuid4().hex[:_TOKEN_LENGTH]
