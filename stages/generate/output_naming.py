"""The choice of output names, for one route and for a batch."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from stages.errors import InputError
from stages.formats.route_files import ROUTE_SUFFIXES
from stages.generate.output import CAMERAS_FILE, OutputPaths
from stages.generate.render_job import RenderJob
from stages.generate.routing import Trip
from stages.generate.staging import OutputLockedError, StagedOutput

_MAX_ROUTE_CHARACTERS = 24
_MAX_PROMPT_CHARACTERS = 32


@contextmanager
def reserve_output(job: RenderJob, out: str | Path | None) -> Iterator[StagedOutput]:
    """Lock and yield the output `out` of `job`.

    If `out` is None, it is the first default name that no other file has and no other command has locked.
    """
    if out is not None:
        staged = StagedOutput(OutputPaths.from_argument(out))
        with staged.lock_output():
            yield staged
        return
    for output in iter_default_outputs(job):
        staged = StagedOutput(output)
        with ExitStack() as stack:
            try:
                stack.enter_context(staged.lock_output(wait=False))
            except OutputLockedError:
                continue
            if not output.list_unowned_files(staged.get_staged_signatures(job.fingerprint)):
                yield staged
                return


def iter_default_outputs(job: RenderJob) -> Iterator[OutputPaths]:
    """Yield numbered MP4 outputs in the working directory, named after the route and the prompt of `job`."""
    route_name = "trip" if isinstance(job.route, Trip) else job.route.stem[:_MAX_ROUTE_CHARACTERS]
    prompt = job.request.settings.prompt[:_MAX_PROMPT_CHARACTERS].lower()
    stem = "-".join(re.findall(r"\w+", f"{route_name} {prompt}")) or "video"
    return _iter_numbered_outputs(Path(), stem)


def assign_batch_outputs(routes: Iterable[Path], output_directory: Path) -> dict[Path, OutputPaths]:
    """Return an MP4 output in `output_directory` for each distinct route file in `routes`.

    `routes` may contain directories of route files. The names are distinct on a case-insensitive file
    system too, and the cameras file of an output never replaces a route.
    """
    paths_by_target: dict[Path, Path] = {}
    for route in routes:
        for path in _list_route_files(route, output_directory) if route.is_dir() else [route]:
            paths_by_target.setdefault(path.resolve(), path)
    route_stems = {path.stem.casefold() for path in paths_by_target.values()}
    assigned_stems = set()
    candidates_by_stem: dict[str, Iterator[OutputPaths]] = {}
    outputs = {}
    for path in paths_by_target.values():
        candidates = candidates_by_stem.setdefault(
            path.stem, _iter_numbered_outputs(output_directory, path.stem)
        )
        for output in candidates:
            stem = output.path.stem.casefold()
            is_reserved = output.path.stem != path.stem and stem in route_stems
            replaces_route = output.cameras_path.resolve() in paths_by_target
            if not (stem in assigned_stems or is_reserved or replaces_route):
                assigned_stems.add(stem)
                outputs[path] = output
                break
    return outputs


def _iter_numbered_outputs(directory: Path, stem: str) -> Iterator[OutputPaths]:
    """Yield STEM.mp4, STEM-2.mp4 and so on."""
    names = (f"{stem}-{number}.mp4" if number > 1 else f"{stem}.mp4" for number in count(1))
    return (OutputPaths(directory / name, is_directory=False) for name in names)


def _list_route_files(directory: Path, output_directory: Path) -> list[Path]:
    paths = [
        path
        for path in directory.glob("[!.]*")
        if path.suffix.lower() in ROUTE_SUFFIXES and not path.is_dir()
    ]
    if not paths:
        raise InputError(f"{directory} contains no route: no file name ends in {', '.join(ROUTE_SUFFIXES)}.")
    if directory.resolve() == output_directory.resolve():
        # The cameras files that a run writes beside its routes must not become routes of a rerun.
        paths = [path for path in paths if not path.name.endswith(f".{CAMERAS_FILE}")]
    if not paths:
        raise InputError(
            f"{directory} contains only the cameras of videos. To render them, choose another --out."
        )
    return sorted(paths)
