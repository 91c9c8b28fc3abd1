"""The processing of render jobs: resume, render on workers, then publish and record each video."""

import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from stages.errors import InputError
from stages.formats.frame_files import get_frame_name
from stages.generate.output import FileSignatures, OutputPaths
from stages.generate.output_naming import iter_default_outputs
from stages.generate.render_job import RenderJob, RenderRequest
from stages.generate.report import GenerateReport, log_coverage_warnings, parse_report
from stages.generate.staging import CompletionManifest, StagedOutput
from stages.store.results import load_video_record, save_video_record
from stages.store.signatures import are_photos_unchanged
from stages.utils.hashing import format_file_signature
from stages.workers import Workers

log = logging.getLogger(__name__)

ConflictPolicy = Literal["error", "overwrite", "rename"]
"""What happens if an output has files that the job did not write. "rename" selects an unused default name."""


@dataclass(frozen=True)
class JobResult:
    job: RenderJob
    value: GenerateReport | InputError
    is_reused: bool = False  # whether an earlier run had published the video


def preview_jobs(
    request: RenderRequest, jobs: Sequence[RenderJob], workers: Workers
) -> Generator[JobResult, None, None]:
    """Yield the result of a dry run of each of `jobs`, which share `request`, in order."""
    values = request.map_tasks(workers, _run_preview_task, zip(jobs), is_dry_run=True)
    with closing(values):
        for job, value in zip(jobs, values, strict=True):
            yield JobResult(job, value)


@dataclass(frozen=True)
class RouteBatch:
    """Renders jobs that share `request`. Workers write only staged outputs, which this process publishes."""

    request: RenderRequest
    workers: Workers
    verify_database: Callable[[], None]  # raises if another command has changed the database
    on_conflict: ConflictPolicy
    reuse_videos: bool  # whether a video that the same job published earlier counts as done

    def render_jobs(self, jobs: Mapping[RenderJob, StagedOutput]) -> Generator[JobResult, None, None]:
        """Yield one result for each of `jobs`. Those that need no rendering or cannot start come first."""
        pending = {}
        for job, staged in jobs.items():
            if result := self._collect_video(job, staged, has_rendered=False):
                yield result
            else:
                pending[job] = staged
        if not pending:
            return
        errors = self.request.map_tasks(self.workers, _run_render_task, pending.items())
        try:
            for (job, staged), error in zip(pending.items(), errors, strict=True):
                self.verify_database()
                if error:
                    yield JobResult(job, error)
                else:
                    result = self._collect_video(job, staged, has_rendered=True)
                    yield result or JobResult(job, _create_missing_video_error(staged))
        finally:
            errors.close()  # This stops the workers, which do not clean up their staged outputs.
            for staged in pending.values():
                staged.remove_incomplete_video()

    def _collect_video(self, job: RenderJob, staged: StagedOutput, *, has_rendered: bool) -> JobResult | None:
        """Reuse or publish the video of `job`. Return None if it still has to be rendered."""
        db = self.request.db
        try:
            with staged.lock_output():
                record = load_video_record(db, staged.output.path) if self.reuse_videos else {}
                recorded_files = record["files"] if record.get("job") == job.fingerprint else {}
                is_intact = recorded_files and recorded_files == staged.output.get_file_signatures()
                if is_intact and are_photos_unchanged(db, record.get("photo_signatures")):
                    staged.delete_manifest()
                    return JobResult(job, parse_report(record["report"], job.route_label), is_reused=True)
                staged_files = staged.get_staged_signatures(job.fingerprint)
                destination = self._resolve_conflict(job, staged.output, recorded_files, staged_files)
                manifest = job.find_staged_video(staged)
                if manifest is None:
                    return None
                report = self._publish_video(job, staged, manifest, destination)
        except InputError as error:
            return JobResult(job, error)
        if not has_rendered:  # Otherwise, the task has logged the warnings before rendering.
            log_coverage_warnings(report, job.log_prefix)
        return JobResult(job, report)

    def _resolve_conflict(self, job: RenderJob, output: OutputPaths, *owned: FileSignatures) -> OutputPaths:
        """Return where to publish. This also runs after rendering, because a file may appear meanwhile."""
        if self.on_conflict == "error":
            output.require_no_conflicts(*owned)
        if self.on_conflict == "rename" and output.list_unowned_files(*owned):
            return next(candidate for candidate in iter_default_outputs(job) if not candidate.list_files())
        return output

    def _publish_video(
        self, job: RenderJob, staged: StagedOutput, manifest: CompletionManifest, destination: OutputPaths
    ) -> GenerateReport:
        """Move the staged video to `destination` and record it. A rerun can repeat every step."""
        db = self.request.db
        report = replace(
            parse_report(manifest.report, job.route_label),
            out=destination.path,
            cameras=destination.cameras_path,
            credits=destination.credits_path,
        )
        destination.require_no_user_files(report.frames)
        destination.move_files_from(staged.video, manifest.files)
        try:
            save_video_record(
                db,
                destination.path,
                report,
                destination.cameras_path,
                job.fingerprint,
                _get_recorded_signatures(destination),
                manifest.photo_signatures,
            )
        except OSError as error:
            log.warning(
                "The video was written, but its record cannot be stored in %s: %s.", db.root, error.strerror
            )
        staged.delete_manifest()
        return report


def _run_preview_task(job: RenderJob) -> GenerateReport | InputError:
    try:
        return job.create_preview()
    except InputError as error:
        return error


def _run_render_task(job: RenderJob, staged: StagedOutput) -> InputError | None:
    try:
        with staged.lock_output():
            if not job.find_staged_video(staged):  # The task may be a retry of one that had finished.
                job.render(staged)
    except InputError as error:
        return error
    return None


def _get_recorded_signatures(output: OutputPaths) -> FileSignatures:
    """The first frame represents a frame directory, so that the record does not list every frame."""
    if not output.is_directory:
        return output.get_file_signatures()
    name = get_frame_name(0)
    return {name: format_file_signature(output.path / name)}


def _create_missing_video_error(staged: StagedOutput) -> InputError:
    return InputError(
        f"The video that a worker rendered is not in {staged.output.directory}. "
        "That directory must be on storage that every node mounts at the same path."
    )
