"""The curves and settings in the run directories of `swm train`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stages.errors import InputError
from stages.inspect.redaction import PathRedactor
from stages.inspect.visualization import sample_evenly
from stages.store.results import load_run_record
from stages.utils.serialization import read_json

_CURVE_FILE = "curve.json"
_MAX_CURVE_POINTS = 1000


def load_run_summary(directory: Path) -> dict[str, Any]:
    """Return the curves of each phase of the run in `directory`, its steps and seconds, and its settings."""
    name = Path(directory.resolve().name)
    try:
        settings = PathRedactor().redact_value(load_run_record(directory)["settings"])
        # Phases before the main phase have subdirectories. A phase has no curve until its first checkpoint.
        paths = [*directory.glob(_CURVE_FILE), *sorted(directory.glob(f"*/{_CURVE_FILE}"))]
        curves = {str(name / path.parent.relative_to(directory)): read_json(path) for path in paths}
        return {
            "name": str(name),
            "phases": [{"name": phase, "series": _split_curve(curve)} for phase, curve in curves.items()],
            "steps": sum(int(curve[-1]["step"]) for curve in curves.values()),
            "seconds": sum(float(point["seconds"]) for curve in curves.values() for point in curve),
            "settings": dict(_flatten_settings(settings)),
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"--run {directory} is not a run directory of swm train: {error}") from error


def _split_curve(curve: list[dict[str, Any]]) -> dict[str, list[list[float]]]:
    """Return the (step, value) points of each loss or metric in `curve`."""
    series = defaultdict(list)
    for point in curve:
        for key in point.keys() - {"step", "seconds"}:
            series[key].append([float(point["step"]), float(point[key])])
    return {key: sample_evenly(points, _MAX_CURVE_POINTS) for key, points in sorted(series.items())}


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each value in the nested `settings`."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)
