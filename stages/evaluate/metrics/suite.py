"""Which of the requested metrics can be computed, why the others cannot, and access to their networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase
from stages.evaluate.metrics.registry import (
    FEATURE_DIMENSIONS,
    MASKED_METRICS,
    METRICS,
    SAM3_MODEL_ID,
    get_frames_per_sample,
)
from stages.evaluate.settings import EvaluateSettings
from stages.vision import DEFAULT_DETECTOR

TRUE_MASKS = "true masks"

MetricNetwork = Callable[[Any], np.ndarray]

_NETWORK_METRICS = ("fid", "fvd", "fd_dinov2", "mlpips", "imaging")
_PACKAGE_EXTRAS = {"fid": "metrics", "mlpips": "metrics", "imaging": "imaging"}
_MIN_SAMPLES_PER_FEATURE = 10  # With fewer, a Fréchet distance is dominated by its bias.
_LOAD_ERRORS = (ImportError, OSError, RuntimeError, ValueError)
_MAX_ERROR_LENGTH = 200


@dataclass(frozen=True, eq=False)
class MetricSuite:
    """The metrics of one evaluation. It contains only names, so a worker loads each network itself."""

    settings: EvaluateSettings
    metric_names: list[str]  # The requested metrics that are available.
    unavailable: dict[str, str]  # The reason for each other requested metric.
    mask_source: str | None  # TRUE_MASKS or a model id. None if no masked metric is available.
    notes: list[str]

    @property
    def has_networks(self) -> bool:
        has_detector = self.mask_source not in (None, TRUE_MASKS)
        return has_detector or any(name in _NETWORK_METRICS for name in self.metric_names)

    def get_network(self, name: str) -> MetricNetwork:
        """Return the network of the metric or mask source `name`, loading it once per process."""
        try:
            return load_metric_network(name, self.settings)
        except _LOAD_ERRORS as error:
            raise InputError(
                f"A worker cannot load the network for {name} ({_summarize_error(error)}). "
                "Install the same packages and weights on every node, or choose other --metrics."
            ) from error

    def remove_dynamic_objects(self, mask: np.ndarray, rgb: np.ndarray) -> np.ndarray:
        """Return `mask` (H, W) without the people and vehicles detected in `rgb`, if there is a detector."""
        if self.mask_source is None or self.mask_source == TRUE_MASKS:
            return mask
        return np.asarray(mask & ~self.get_network(self.mask_source)(rgb))


def create_metric_suite(settings: EvaluateSettings, cases: Sequence[EvaluationCase]) -> MetricSuite:
    """Return the suite of the metrics in `settings` for `cases`. Each network is loaded to verify it."""
    requested_names: Sequence[str] = settings.requested_metrics
    unavailable = {
        name: reason for name in requested_names if (reason := _find_missing_input(name, cases, settings))
    }
    for name in requested_names:
        if name in _NETWORK_METRICS and name not in unavailable and (error := _try_loading(name, settings)):
            unavailable[name] = _describe_load_error(name, error)
    masked_names = [name for name in MASKED_METRICS if name in requested_names and name not in unavailable]
    mask_source = _choose_mask_source(settings, cases) if masked_names else None
    if mask_source and mask_source != TRUE_MASKS and (error := _try_loading(mask_source, settings)):
        reason = (
            f"{mask_source}, which detects dynamic objects, cannot be loaded ({_summarize_error(error)})."
        )
        unavailable |= dict.fromkeys(masked_names, reason)
        mask_source = None
    metric_names = [name for name in requested_names if name not in unavailable]
    return MetricSuite(
        settings=settings,
        metric_names=metric_names,
        unavailable=unavailable,
        mask_source=mask_source,
        notes=_describe_biased_distances(metric_names, cases),
    )


@lru_cache(maxsize=len(_NETWORK_METRICS) + 1)
def load_metric_network(name: str, settings: EvaluateSettings) -> MetricNetwork:
    """Load the network of the metric or mask source `name` onto `settings.device`."""
    from stages.evaluate.metrics import dynamic_masks, networks  # Deferred, because these import torch.
    from stages.model.tensors import choose_device

    loaders: dict[str, Callable[..., MetricNetwork]] = {
        "fid": networks.load_inception,
        "fvd": partial(networks.load_i3d, path=str(settings.i3d)),
        "fd_dinov2": networks.load_dinov2,
        "imaging": networks.load_musiq,
        "mlpips": networks.load_lpips,
        SAM3_MODEL_ID: dynamic_masks.load_sam3,
        DEFAULT_DETECTOR: dynamic_masks.load_detr,
    }
    return loaders[name](choose_device(settings.device))


def _choose_mask_source(settings: EvaluateSettings, cases: Sequence[EvaluationCase]) -> str:
    if settings.use_sam3:
        return SAM3_MODEL_ID
    return TRUE_MASKS if all(case.has_dynamic_masks for case in cases) else DEFAULT_DETECTOR


def _try_loading(name: str, settings: EvaluateSettings) -> Exception | None:
    """Return the error that prevents loading the network `name`, or None."""
    try:
        load_metric_network(name, settings)
    except _LOAD_ERRORS as error:
        return error
    return None


def _describe_load_error(name: str, error: Exception) -> str:
    reason = f"its network cannot be loaded ({_summarize_error(error)})."
    if name in _PACKAGE_EXTRAS and isinstance(error, ImportError):
        reason += f" Run in swm's source directory: pip install '.[{_PACKAGE_EXTRAS[name]}]'"
    return reason


def _find_missing_input(name: str, cases: Sequence[EvaluationCase], settings: EvaluateSettings) -> str | None:
    """Return why `cases` and `settings` cannot give the metric `name`, or None if they can."""
    if name == "flicker" and not any(case.fps and len(case.cameras) > 1 for case in cases):
        return "it needs video, and the test cases are still images."
    if name not in FEATURE_DIMENSIONS:
        return None
    if name == "fvd" and not all(case.has_true_video for case in cases):
        return "it needs true video, and the ground truth is photos."
    sample_count = _count_samples(name, cases)
    if sample_count <= FEATURE_DIMENSIONS[name]:
        unit = f"segments of {get_frames_per_sample(name)} frames" if name == "fvd" else "true frames"
        return (
            f"too few samples. A Fréchet distance on {FEATURE_DIMENSIONS[name]} features needs more {unit} "
            f"than that, and there are {sample_count}."
        )
    if name == "fvd" and not settings.i3d:
        return "it needs the I3D network. Set i3d to the path of i3d_torchscript.pt in a --config file."
    return None


def _describe_biased_distances(metric_names: list[str], cases: Sequence[EvaluationCase]) -> list[str]:
    notes = []
    for name, feature_count in FEATURE_DIMENSIONS.items():
        sample_count = _count_samples(name, cases)
        if name in metric_names and sample_count < _MIN_SAMPLES_PER_FEATURE * feature_count:
            notes.append(
                f"{METRICS[name].label} is computed from only {sample_count} samples of {feature_count} "
                "features, which inflates it. Compare it only within this table."
            )
    return notes


def _count_samples(name: str, cases: Sequence[EvaluationCase]) -> int:
    return sum(len(case.scored_indices) // get_frames_per_sample(name) for case in cases)


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:_MAX_ERROR_LENGTH].rstrip(".")
