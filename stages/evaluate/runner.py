"""Scoring of every method on every case, in tasks whose results survive an interruption."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.evaluate.aggregation import Scores, ScoreSeries
from stages.evaluate.cases import EvaluationCase
from stages.evaluate.leakage import PreparedCase, iter_cases_with_streets
from stages.evaluate.methods import EvaluatedMethod
from stages.evaluate.metrics.suite import MetricSuite
from stages.evaluate.output import get_method_directory, write_comparisons
from stages.evaluate.scoring import CaseScorer
from stages.evaluate.settings import EvaluateSettings
from stages.grounding import Street
from stages.store.evaluation_caches import ScoreCache
from stages.utils.batching import batch_by_cost
from stages.utils.progress import track_progress
from stages.workers import Workers

CaseScores = list[Scores]
"""The scores of each method on one case, followed by those of the true video itself."""

_PIXELS_PER_TASK = 20_000_000  # These take a few seconds to generate and score.
_BYTES_PER_PIXEL = 16  # For the ground truth of a case, its geometry, and the frames of one method.
_BASE_MEMORY_GB = 0.7
_NETWORK_MEMORY_GB = 2.5
# The field of ScoreSeries by its name in a cache file.
_SERIES_FIELDS = {"along_m": "arc_lengths_m", "values": "values", "true": "true_features"}


@dataclass(frozen=True, eq=False)
class EvaluationRunner:
    """Scores `methods` with the metrics of `suite`. It is pickled for each task."""

    settings: EvaluateSettings
    methods: list[EvaluatedMethod]
    suite: MetricSuite
    save_directory: Path | None

    def score_cases(
        self, prepared_cases: list[PreparedCase], workers: Workers, score_cache: ScoreCache, cache_key: str
    ) -> list[CaseScores]:
        """Return the scores of each of `prepared_cases`, reusing the tasks cached under `cache_key`."""
        batches = batch_by_cost(
            prepared_cases, lambda prepared: prepared.case.pixel_count * len(self.methods), _PIXELS_PER_TASK
        )
        batches_by_key = {f"{cache_key}-{index}": batch for index, batch in enumerate(batches)}
        scores_by_key = {
            key: _unpack_scores(arrays, case_count=len(batch), row_count=len(self.methods) + 1)
            for key, batch in batches_by_key.items()
            if (arrays := score_cache.load(key))
        }
        pending_keys = [key for key in batches_by_key if key not in scores_by_key]
        uses_network = self.settings.has_network or self.suite.has_networks
        case_memory_gb = (
            max(prepared.case.pixel_count for prepared in prepared_cases) * _BYTES_PER_PIXEL / 1e9
        )
        results = workers.map(
            self._score_batch,
            ((batches_by_key[key],) for key in pending_keys),
            memory_gb=(_NETWORK_MEMORY_GB if uses_network else _BASE_MEMORY_GB) + case_memory_gb,
            gpu=uses_network and workers.needs_gpu(self.settings.device),
        )
        for key, scores in zip(
            pending_keys, track_progress(results, "Scoring", len(pending_keys)), strict=True
        ):
            scores_by_key[key] = scores
            score_cache.save(key, _pack_scores(scores))
        return [case_scores for key in batches_by_key for case_scores in scores_by_key[key]]

    def _score_batch(self, batch: list[PreparedCase]) -> list[CaseScores]:
        cases = track_progress(iter_cases_with_streets(batch), "Test cases", len(batch))
        return [self._score_case(case, street) for case, street in cases]

    def _score_case(self, case: EvaluationCase, street: Street) -> CaseScores:
        targets = case.load_targets()
        true_images = [target.rgb for target in targets]
        scorer = CaseScorer(case, targets, self.suite)
        scores = []
        for index, method in enumerate(track_progress(self.methods, "Models")):
            frames = list(method.generate_frames(street, case))
            scores.append(scorer.score_frames(frames))
            if self.save_directory:
                directory = get_method_directory(self.save_directory, index, method.name)
                saved_images = method.apply_guardrail(true_images) if method.apply_guardrail else true_images
                write_comparisons(directory, case, saved_images, frames)
        return [*scores, scorer.score_without_reference(true_images) if case.has_true_video else {}]


def _pack_scores(batch_scores: list[CaseScores]) -> dict[str, np.ndarray]:
    return {
        f"{case_index} {row_index} {metric} {stored_name}": array
        for case_index, case_scores in enumerate(batch_scores)
        for row_index, scores in enumerate(case_scores)
        for metric, series in scores.items()
        for stored_name, field in _SERIES_FIELDS.items()
        if (array := getattr(series, field)) is not None
    }


def _unpack_scores(arrays: dict[str, np.ndarray], case_count: int, row_count: int) -> list[CaseScores]:
    fields_by_series = defaultdict[tuple[int, int, str], dict[str, np.ndarray]](dict)
    for key, array in arrays.items():
        case_text, row_text, metric, stored_name = key.split()
        fields_by_series[int(case_text), int(row_text), metric][_SERIES_FIELDS[stored_name]] = array
    batch_scores: list[CaseScores] = [[{} for _ in range(row_count)] for _ in range(case_count)]
    for (case_index, row_index, metric), fields in fields_by_series.items():
        batch_scores[case_index][row_index][metric] = ScoreSeries(**fields)
    return batch_scores
