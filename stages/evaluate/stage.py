"""The entry points of the evaluate stage: scoring, and the export of test cases for another system."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from stages.evaluate.leakage import iter_cases_with_streets, prepare_cases
from stages.evaluate.methods import create_methods, load_world_model
from stages.evaluate.metrics.suite import create_metric_suite, load_metric_network
from stages.evaluate.output import open_output_directory, write_case
from stages.evaluate.protocols import EvaluationProtocol, choose_protocol
from stages.evaluate.report import EvaluateReport, ExportReport, create_report, summarize_case
from stages.evaluate.runner import EvaluationRunner
from stages.evaluate.settings import EvaluateSettings
from stages.grounding import render_path
from stages.store.database import Database
from stages.store.evaluation_caches import ScoreCache
from stages.store.results import save_evaluation_record
from stages.utils.hashing import compute_fingerprint
from stages.utils.progress import track_progress
from stages.workers import LOCAL_WORKERS, Workers

log = logging.getLogger(__name__)


def run(
    db: Database, settings: EvaluateSettings, save: Path | None = None, workers: Workers = LOCAL_WORKERS
) -> EvaluateReport:
    """Score the models of `settings` and the baselines on `db`, and store the report there.

    If `save` is set, each scored frame is written to that new directory next to its ground truth. The tasks
    run on `workers`. After an interruption, the same call scores only the remaining cases.
    """
    with db.guard_reads() as verify_unchanged, ExitStack() as stack:
        stack.callback(load_world_model.cache_clear)
        stack.callback(load_metric_network.cache_clear)
        protocol = choose_protocol(db, settings)
        methods = create_methods(settings, protocol.cases)
        versions = [method.version for method in methods]
        job_fingerprint = _compute_job_fingerprint(db, settings, protocol, versions, save and save.resolve())
        score_cache = ScoreCache(db, settings)
        if save:
            is_resumed = stack.enter_context(open_output_directory(save, job_fingerprint, "--save"))
            if not is_resumed:
                score_cache.clear_scores()  # The directory lacks the frames of the cached scores.
        suite = create_metric_suite(settings, protocol.cases)
        runner = EvaluationRunner(settings=settings, methods=methods, suite=suite, save_directory=save)
        prepared_cases = prepare_cases(db, protocol.cases, workers)
        cache_key = _compute_cache_key(job_fingerprint, protocol, runner)
        scores = runner.score_cases(prepared_cases, workers, score_cache, cache_key)
        verify_unchanged()
        report = create_report(protocol, [method.name for method in methods], scores, suite)
        try:
            save_evaluation_record(db, settings, report)
        except OSError as error:
            log.warning("Cannot store this evaluation in %s: %s.", db.root, error.strerror)
        score_cache.clear_scores()
    return report


def export(
    db: Database, settings: EvaluateSettings, directory: Path, workers: Workers = LOCAL_WORKERS
) -> ExportReport:
    """Write the test cases of `db` to the new `directory`, so that another system can generate their videos.

    A run with the same `settings` scores those videos through `settings.videos`.
    """
    with db.guard_reads() as verify_unchanged:
        protocol = choose_protocol(db, settings)
        with open_output_directory(directory, _compute_job_fingerprint(db, settings, protocol), "--export"):
            cases = iter_cases_with_streets(prepare_cases(db, protocol.cases, workers))
            for case, street in track_progress(cases, "Exporting test cases", len(protocol.cases)):
                start_image = next(render_path(street, case.cameras[:1])).rgb
                excluded_photos = db.photos.get_rows(case.scope.excluded_ids).values()
                write_case(directory, case, start_image, sorted(photo.name for photo in excluded_photos))
            verify_unchanged()
    return ExportReport(
        folder=directory,
        protocol=protocol.name,
        sequences=list(map(summarize_case, protocol.cases)),
        notes=protocol.notes,
    )


def _compute_job_fingerprint(
    db: Database, settings: EvaluateSettings, protocol: EvaluationProtocol, *other_inputs: Any
) -> str:
    """Identify a job. An unfinished output directory stores the result, so the payload must not change."""
    case_payloads = [
        (case.source, {"lat": case.scope.frame.lat, "lon": case.scope.frame.lon}, len(case.cameras))
        for case in protocol.cases
    ]
    return compute_fingerprint(settings, db.stages.compute_version(), case_payloads, other_inputs)


def _compute_cache_key(job_fingerprint: str, protocol: EvaluationProtocol, runner: EvaluationRunner) -> str:
    """Return the key of a job's partial scores.

    swm 0.2 excluded no photos from clips, and saved true frames without the guardrail. The tags make such a
    job repeat its finished tasks, and leave every other job resumable.
    """
    tags = []
    if protocol.name == "clips" and any(case.scope.excluded_ids for case in protocol.cases):
        tags.append("other dates")
    if runner.save_directory and any(method.apply_guardrail for method in runner.methods):
        tags.append("guardrail")
    return compute_fingerprint(job_fingerprint, runner.suite.metric_names, runner.suite.mask_source, *tags)
