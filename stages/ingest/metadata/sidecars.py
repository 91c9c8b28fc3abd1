"""Entries of sidecar files, which describe photos by name, and the matching of those names to files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from stages.errors import InputError
from stages.formats.values import normalize_text
from stages.ingest.settings import MAX_FILE_BYTES
from stages.ingest.source import Skipped, Tags

_NO_MATCH_REASON = "there is no such photo in its directory"


@dataclass(frozen=True, slots=True)
class SidecarEntry:
    """The metadata that a sidecar file has for one photo."""

    name: str
    location: str  # Its position in the sidecar file, such as "photos.csv line 3".
    tags: Tags = field(default_factory=Tags)
    error: str = ""  # The reason why the entry is invalid. Its photo is then skipped.
    blurred: bool = False  # See `Capture.blurred`.


def read_sidecar_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise InputError if it is unreadable or exceeds MAX_FILE_BYTES."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from error


def match_entries(
    entries: Iterable[SidecarEntry], files: Iterable[str]
) -> tuple[dict[str, SidecarEntry], list[Skipped]]:
    """Return the entries by file, and a skip for each entry that matches no file or several.

    `files` are relative POSIX paths. A name only selects among them and is never opened, so a sidecar file
    cannot refer to anything outside its directory.
    """
    index = _FileNameIndex(files)
    matches: dict[str, SidecarEntry] = {}
    scores: dict[str, int] = {}  # To save memory, it omits most scores of 0.
    unmatched = []
    for entry in entries:
        candidates, score = index.find_files(entry.name)
        if (score or len(candidates) != 1) and (path := _parse_path(entry.name)).anchor:
            # An absolute path names its owner, and reports are stored.
            entry = replace(entry, name=path.name)
        if len(candidates) != 1:
            reason = f"{len(candidates)} files have this name" if candidates else _NO_MATCH_REASON
            unmatched.append(Skipped(entry.name or "(no name)", f"{entry.location}: {entry.error or reason}"))
            continue
        (file,) = candidates
        if score and file not in matches:
            scores[file] = score
        previous = matches.setdefault(file, entry)
        previous_score = scores.get(file, 0)
        if score != previous_score:
            matches[file], rejected = (entry, previous) if score > previous_score else (previous, entry)
            scores[file] = max(score, previous_score)
            unmatched.append(Skipped(rejected.name, f"{rejected.location}: {_NO_MATCH_REASON}"))
        elif previous is not entry and _get_values(previous) != _get_values(entry):
            matches[file] = replace(entry, error=f"it disagrees with {previous.location} on this photo")
    return matches, unmatched


class _FileNameIndex:
    """Finds files by names from another operating system, or with a longer or shorter path."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = list(files)
        self._files_by_name = {normalize_text(file): file for file in self._files}

    def find_files(self, name: str) -> tuple[list[str], int]:
        """Return the files that `name` can refer to, and a score: 0 for the full path, otherwise negative."""
        if name in self._files_by_name:
            return [self._files_by_name[name]], 0
        components = _parse_path(name).parts
        if ".." in components:
            return [], 0
        if file := self._files_by_name.get("/".join(components)):
            return [file], 0
        folded = [component.casefold() for component in components]
        for start in range(len(components)):
            if files := self._files_by_folded_name.get("/".join(folded[start:])):
                return files, -start
        return self._files_by_suffix.get("/".join(folded), []), -1

    @cached_property
    def _files_by_folded_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self._files:
            index[normalize_text(file).casefold()].append(file)
        return index

    @cached_property
    def _files_by_suffix(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for suffix, files in self._files_by_folded_name.items():
            while suffix := suffix.partition("/")[2]:
                index[suffix] += files
        return index


def _parse_path(name: str) -> PureWindowsPath:
    return PureWindowsPath(normalize_text(name))  # It accepts both slashes and backslashes.


def _get_values(entry: SidecarEntry) -> tuple[Tags, str, bool]:
    return entry.tags, entry.error, entry.blurred
