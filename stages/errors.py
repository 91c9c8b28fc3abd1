"""The errors that a user can fix."""

from pathlib import Path


class InputError(Exception):
    """The input is invalid. The message names the cause and, if there is one, the remedy."""


class CorruptFileError(InputError):
    """A file that swm wrote is missing or unreadable. `remedy` is a sentence that says how to restore it."""

    def __init__(self, path: Path, remedy: str) -> None:
        super().__init__(path, remedy)  # Both are passed on, so that the error can be pickled by a worker.
        self.path = path
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.path} is corrupt or missing. {self.remedy}"
