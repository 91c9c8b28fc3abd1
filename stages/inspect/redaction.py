"""Absolute paths name their owner and their machine, so the page shows only their last components."""

import re
import shlex
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

# An absolute path within a message: up to its closing quote if it is quoted, else up to white space.
_EMBEDDED_PATH = re.compile(r"""(?<=')/[^']+(?=')|(?<=")/[^"]+(?=")|(?<=[\s(=`])/[^\s/]\S*""")


class PathRedactor:
    """Shortens absolute paths. Those in `known_paths` are found even unquoted and with spaces in them."""

    def __init__(self, known_paths: Iterable[str | PurePath]) -> None:
        paths = {str(path) for path in known_paths if PurePath(path).is_absolute()}
        self._labels: dict[str, str] = {}
        for path in sorted(paths, key=len, reverse=True):
            label = _find_unique_suffix(PurePath(path), {PurePath(other) for other in paths})
            self._labels[shlex.quote(path)] = shlex.quote(label)
            self._labels[path] = label

    def redact(self, value: Any) -> Any:
        """A copy of a JSON value with every string redacted."""
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if not isinstance(value, str):
            return value
        for path, label in self._labels.items():
            value = value.replace(path, label)
        if PurePath(value).is_absolute():
            return PurePath(value).name
        return _EMBEDDED_PATH.sub(lambda match: PurePath(match[0]).name, value)


def _find_unique_suffix(path: PurePath, paths: set[PurePath]) -> str:
    """The fewest last components that distinguish `path` from the other `paths`."""
    parts = path.parts[1:]
    for length in range(1, len(parts)):
        if all(other.parts[-length:] != parts[-length:] for other in paths - {path}):
            return str(PurePath(*parts[-length:]))
    return str(PurePath(*parts))
