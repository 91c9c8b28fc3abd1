"""The page: one HTML file that embeds its styles, scripts, images and videos."""

import logging
import math
import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from stages.errors import InputError
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M
from stages.inspect.orthophoto import build_orthophoto
from stages.inspect.pair_previews import create_pair_previews
from stages.inspect.redaction import PathRedactor
from stages.inspect.settings import InspectSettings
from stages.inspect.summary import InspectReport, get_next_command, list_prerequisite_commands
from stages.inspect.thumbnails import build_photo_columns, create_thumbnails
from stages.inspect.track_map import build_track_map
from stages.inspect.training_runs import load_run_summary
from stages.inspect.video_previews import create_video_preview
from stages.store.database import Database
from stages.store.queries import iter_photo_locations
from stages.store.results import list_evaluation_records, list_video_records
from stages.utils.filesystem import atomic_write

log = logging.getLogger(__name__)

_SUGGESTED_COMMANDS = "pair", "generate", "evaluate", "inspect"
_DISPLAYED_EVALUATION_KEYS = "protocol", "model", "size", "masks", "metrics", "rows", "unavailable", "notes"


def write_html_report(
    db: Database, report: InspectReport, settings: InspectSettings, path: Path, *, overwrite: bool
) -> None:
    """Write the page of `db`, whose summary is `report`, to `path`. `settings` select its contents.

    The page contains no absolute path. It refers to the database by its directory name, so its commands run
    in the parent directory. An existing file is replaced only with `overwrite`.
    """
    _validate_output_path(path, overwrite)
    # With an absolute root, redaction gives the same name in every message and command.
    db = Database(db.root.resolve())
    redactor = PathRedactor([db.root])
    runs = [load_run_summary(directory) for directory in settings.runs]
    data = {
        "max_photo_distance_m": MAX_PHOTO_DISTANCE_M,
        "commands": redactor.redact_value(_collect_commands(db, report)),
        **_collect_photo_data(db, report.photos, settings, redactor),
        "pairs": create_pair_previews(db, report.pairs or 0, settings.pairs),
        "videos": _collect_videos(db, settings, redactor),
        "evaluations": [_summarize_evaluation(db, record) for record in list_evaluation_records(db)[::-1]],
        "runs": runs,
    }
    page = _load_template().stream(name=db.root.name, report=report, data=data)
    with atomic_write(path, shared_directory=True) as temporary_path:
        page.dump(str(temporary_path), encoding="utf-8", errors="replace")
        _validate_output_path(path, overwrite)  # Another process may have created the file in the meantime.


def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("stages.inspect", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")


def _collect_commands(db: Database, report: InspectReport) -> dict[str, Any]:
    return {name: db.format_command(name) for name in _SUGGESTED_COMMANDS} | {
        "prerequisites": list_prerequisite_commands(db, report.stages, report.photos),
        "next": get_next_command(db, report.stages, report.photos),
    }


def _collect_photo_data(
    db: Database, photo_count: int, settings: InspectSettings, redactor: PathRedactor
) -> dict[str, Any]:
    photos = list(iter_photo_locations(db, stride=max(1, math.ceil(photo_count / settings.points))))
    if len(photos) < photo_count:
        log.warning(f"The page shows an even sample of {len(photos):,} of the {photo_count:,} photos.")
    thumbnails = create_thumbnails(db, photos, settings)
    for thumbnail in thumbnails.values():
        _redact_fields(thumbnail, redactor, "error")
    columns = build_photo_columns(db, photos)
    _redact_fields(columns, redactor, "pose_failures")
    photos_with_depth = [photos[index] for index, thumbnail in thumbnails.items() if "depth" in thumbnail]
    return {
        "photos": columns,
        "thumbnails": thumbnails,
        "orthophoto": build_orthophoto(db, photos_with_depth),
        "tracks": build_track_map(db, photos, list(thumbnails)),
    }


def _collect_videos(db: Database, settings: InspectSettings, redactor: PathRedactor) -> list[dict[str, Any]]:
    previews = []
    for record in list_video_records(db)[::-1][: settings.videos]:
        if preview := create_video_preview(db, record, settings.video_frames):
            _redact_fields(preview, redactor, "model", "errors")
            previews.append(preview)
    return previews


def _summarize_evaluation(db: Database, record: dict[str, Any]) -> dict[str, Any]:
    """Return only the values that the page displays. The list of test cases may name removed photos."""
    settings = record["settings"]
    report = record["report"]
    # The rows are named after these paths.
    paths = [db.root, *settings.get("models", []), *settings.get("videos", []), settings.get("i3d") or ""]
    values = PathRedactor(paths).redact_value({key: report[key] for key in _DISPLAYED_EVALUATION_KEYS})
    return values | {"time": record["made"], "case_count": len(report["sequences"])}


def _redact_fields(values: dict[str, Any], redactor: PathRedactor, *keys: str) -> None:
    for key in values.keys() & keys:
        values[key] = redactor.redact_value(values[key])


def _validate_output_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--html must be FILE.html, not {path}.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --html, or add --overwrite.")
    ancestor = next(directory for directory in path.absolute().parents if directory.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"Cannot write {path}: {ancestor} is not a writable directory.")
