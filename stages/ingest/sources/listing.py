"""Listing of directory trees. Files are plain names, because a city has too many for a Path each."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stages.store.database import is_database

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


class DirectoryListing(NamedTuple):
    directory: Path
    file_names: list[str]  # They are sorted, and exclude hidden files.
    error: str = ""  # The reason why the directory cannot be listed.


def list_tree(root: Path, recursive: bool = True) -> list[DirectoryListing]:
    """List `root` and, if `recursive`, each directory below it once, however many links lead there.

    Hidden directories, system directories and databases are omitted.
    """
    return list(_iter_listings(root, recursive))


def _iter_listings(root: Path, recursive: bool) -> Iterator[DirectoryListing]:
    visited = {root, *root.parents}
    stack = [root]
    while stack:
        directory = stack.pop()
        try:
            file_names, directory_names = _scan_directory(directory)
        except OSError as error:
            yield DirectoryListing(directory, [], f"cannot list it: {error.strerror}")
            continue
        yield DirectoryListing(directory, sorted(file_names))
        children = []
        for name in sorted(set(directory_names) - _SYSTEM_DIRECTORIES) if recursive else ():
            target = (directory / name).resolve()
            if target not in visited and not is_database(target):
                visited.add(target)
                children.append(directory / name)
        stack += reversed(children)


def _scan_directory(directory: Path) -> tuple[list[str], list[str]]:
    file_names: list[str] = []
    directory_names: list[str] = []
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name[0] != ".":
                (directory_names if _is_directory(entry) else file_names).append(entry.name)
    return file_names, directory_names


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # The entry is part of a loop of symbolic links.
        return False
