"""The hidden directory in which a video is written, so that a failed or killed run replaces nothing.

Unlike `utils.filesystem.staging_directory`, it has a fixed name and keeps a complete video, so that a rerun
can publish that video without rendering it again.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from stages.errors import InputError
from stages.generate.output import FileSignatures, OutputPaths
from stages.generate.report import GenerateReport
from stages.store.signatures import PhotoSignatures
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import read_record, write_record

_LOCK_TIMEOUT_S = 3.0  # long enough for the workers of a killed run to exit


class OutputLockedError(InputError):
    """Another command is writing the same output."""


@dataclass(frozen=True)
class CompletionManifest:
    """The description of a staged video, which is written after all of its files."""

    files: FileSignatures
    report: dict[str, Any]  # a GenerateReport in JSON form
    photo_signatures: PhotoSignatures | None


class StagedOutput:
    """The staging directory of `output`. The files are written to `video` inside it."""

    def __init__(self, output: OutputPaths) -> None:
        name = "" if output.is_directory else output.path.name
        self._directory = output.directory / f".partial-{compute_fingerprint(name)}"
        self._manifest_path = self._directory / "finished.json"
        self._is_locked = False
        self.output = output
        self.video = OutputPaths(self._directory / "video" / name, output.is_directory)

    @contextmanager
    def lock_output(self, *, wait: bool = True) -> Iterator[None]:
        """Exclude other commands, or raise OutputLockedError. Without `wait`, the timeout is zero.

        The lock is reentrant, also for a worker that receives this object while it is locked. On release,
        the staging directory is deleted unless it contains a complete video.
        """
        if self._is_locked:
            yield
            return
        self.output.require_writable()
        created_directories = [parent for parent in self._directory.parents if not parent.exists()]
        self._directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._directory / "lock")
        try:
            lock.acquire(_LOCK_TIMEOUT_S if wait else 0)
        except Timeout:
            raise OutputLockedError(
                f"Another swm command is writing {self.output.path}. Wait for it to finish."
            ) from None
        self._is_locked = True
        try:
            yield
        finally:
            self._is_locked = False
            if not self._manifest_path.exists():
                shutil.rmtree(self._directory, ignore_errors=True)
            lock.release()
            with suppress(OSError):  # A directory that is no longer empty stays.
                for directory in created_directories:
                    directory.rmdir()

    def remove_incomplete_video(self) -> None:
        """Delete the remains of an interrupted render, unless another command has the lock."""
        if self._directory.exists():
            with suppress(OutputLockedError), self.lock_output(wait=False):
                pass

    def clear_video(self) -> None:
        """Delete any staged video, and create an empty directory for `video`."""
        self.delete_manifest()
        shutil.rmtree(self.video.directory, ignore_errors=True)
        self.video.directory.mkdir(parents=True)

    def save_manifest(
        self, job_fingerprint: str, report: GenerateReport, photo_signatures: PhotoSignatures
    ) -> None:
        """Mark the files of `video` as the complete result of the job `job_fingerprint`."""
        record = {
            "job": job_fingerprint,
            "files": self.video.get_file_signatures(),
            "report": report,
            "photo_signatures": photo_signatures,
        }
        write_record(self._manifest_path, record)

    def load_manifest(self, job_fingerprint: str) -> CompletionManifest | None:
        """Return the manifest, or None if it is missing, corrupt or not of the job `job_fingerprint`."""
        try:
            record = read_record(self._manifest_path, ["job", "files", "report"])
        except (FileNotFoundError, ValueError):
            return None
        if record["job"] != job_fingerprint:
            return None
        return CompletionManifest(
            files=record["files"], report=record["report"], photo_signatures=record.get("photo_signatures")
        )

    def delete_manifest(self) -> None:
        """Mark the staged video as no longer needed, so that releasing the lock deletes it."""
        self._manifest_path.unlink(missing_ok=True)

    def get_staged_signatures(self, job_fingerprint: str) -> FileSignatures:
        """Return the files of the job's complete video. A killed run may have moved some to `output`."""
        manifest = self.load_manifest(job_fingerprint)
        return manifest.files if manifest else {}

    def has_all_files(self, manifest: CompletionManifest) -> bool:
        """Return whether each file of `manifest` is unmodified, either in `video` or in `output`."""
        existing_files = self.output.get_file_signatures() | self.video.get_file_signatures()
        return bool(manifest.files) and manifest.files.items() <= existing_files.items()
