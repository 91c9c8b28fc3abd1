"""The entry points of the generate stage. One route is processed as a batch of one."""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from stages.errors import InputError
from stages.generate.batch import ConflictPolicy, JobResult, RouteBatch, preview_jobs
from stages.generate.output import OutputPaths
from stages.generate.output_naming import assign_batch_outputs, reserve_output
from stages.generate.render_job import RenderJob, RenderRequest
from stages.generate.report import BatchReport, GenerateReport, RouteFailure
from stages.generate.routing import Trip
from stages.generate.settings import GenerateSettings
from stages.generate.staging import StagedOutput
from stages.store.database import Database
from stages.utils.progress import track_progress
from stages.workers import LOCAL_WORKERS, Workers

log = logging.getLogger(__name__)


def run(
    db: Database,
    route: Path | Trip,
    settings: GenerateSettings,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: Workers = LOCAL_WORKERS,
) -> GenerateReport:
    """Render `route`, a route file or a `Trip`, from the photos in `db`.

    `out` is FILE.mp4, a string "DIRECTORY/" for PNG frames, or None for an unused name in the working
    directory. An existing output is replaced only with `overwrite`. With `dry_run`, the route is planned and
    reported, and nothing is written.
    """
    with db.guard_reads() as verify_database:
        request = RenderRequest.from_settings(db, settings, dry_run=dry_run)
        job = RenderJob(request, route)
        if dry_run:
            (result,) = preview_jobs(request, [job], Workers(processes=1))
        else:
            on_conflict: ConflictPolicy = "rename" if out is None else "overwrite" if overwrite else "error"
            batch = RouteBatch(request, workers, verify_database, on_conflict, reuse_videos=False)
            with reserve_output(job, out) as staged:
                (result,) = batch.render_jobs({job: staged})
        if isinstance(result.value, InputError):
            raise result.value
        return result.value


def run_many(
    db: Database,
    routes: Iterable[Path],
    settings: GenerateSettings,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: Workers = LOCAL_WORKERS,
) -> BatchReport:
    """Render `routes`, which are route files or directories of them, to one MP4 each in the directory `out`.

    A route that fails is listed in the report and does not stop the others. A video that the same job
    finished earlier is reused. The other parameters are those of `run`.
    """
    output_directory = Path(out or "").expanduser()
    if output_directory.suffix.lower() == ".mp4" and not output_directory.is_dir():
        raise InputError(f"Each route gives a separate video, so --out must be a DIRECTORY/, not {out}.")
    with db.guard_reads() as verify_database:
        request = RenderRequest.from_settings(db, settings, dry_run=dry_run)
        jobs = {
            RenderJob(request, route, log_prefix=f"{route}: "): StagedOutput(output)
            for route, output in assign_batch_outputs(routes, output_directory).items()
        }
        if dry_run:
            results = preview_jobs(request, list(jobs), workers)
        else:
            OutputPaths(output_directory, is_directory=True).require_writable()
            output_directory.mkdir(parents=True, exist_ok=True)
            on_conflict: ConflictPolicy = "overwrite" if overwrite else "error"
            batch = RouteBatch(request, workers, verify_database, on_conflict, reuse_videos=True)
            results = batch.render_jobs(jobs)
        results_by_job = {}
        with closing(results):
            for result in track_progress(results, "Routes", len(jobs)):
                _log_result(result)
                results_by_job[result.job] = result
    return _create_batch_report([results_by_job[job] for job in jobs])


def _log_result(result: JobResult) -> None:
    prefix = result.job.log_prefix
    if isinstance(result.value, InputError):
        log.warning("%sno video. %s", prefix, result.value)
    elif result.value.out is None:
        log.info("%s%d frames.", prefix, result.value.frames)
    elif not result.is_reused:
        log.info("%swrote %s.", prefix, result.value.out)


def _create_batch_report(results: list[JobResult]) -> BatchReport:
    videos = [result.value for result in results if isinstance(result.value, GenerateReport)]
    return BatchReport(
        videos=videos,
        frames=sum(video.frames for video in videos),
        length_m=round(sum(video.length_m for video in videos), 2),
        kept=sum(result.is_reused for result in results),
        failed=[
            RouteFailure(route=Path(result.job.route_label), reason=str(result.value))
            for result in results
            if isinstance(result.value, InputError)
        ],
    )
