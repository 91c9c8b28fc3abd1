"""Batches of routes, interrupted runs and concurrent commands."""

import json
import os
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from stages import generate
from stages.errors import InputError
from stages.generate import GenerateSettings, staging
from stages.generate.output import OutputPaths
from stages.generate.render_job import RenderJob
from stages.store.results import list_video_records
from stages.workers import Workers

SETTINGS = GenerateSettings(model="warp", size=(48, 32), fps=1, speed=10)
IN_PROCESS = Workers(processes=1)
SHORT_ROUTE = Path("routes/short.geojson")


class RetryingWorkers(Workers):
    """Runs each task twice, as if its worker had died just before returning the result."""

    def map(self, task, calls, memory_gb=1.0, gpu=False):
        for call in calls:
            task(*call)
            yield task(*call)


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def routes(write_route):
    write_route("routes/long.geojson", [(0, 10), (0, 35)])
    write_route(SHORT_ROUTE, [(0, 10), (0, 25)])
    return [Path("routes")]


@pytest.fixture
def rendered_routes(monkeypatch):
    """The route of each render that finished."""
    finished_routes = []

    def render_and_record(job, staged, render=RenderJob.render):
        render(job, staged)
        finished_routes.append(job.route)

    monkeypatch.setattr(RenderJob, "render", render_and_record)
    return finished_routes


def read_tree(directory):
    return {
        path.relative_to(directory): path.is_file() and path.read_bytes() for path in directory.rglob("*")
    }


@pytest.mark.parametrize(
    "workers", [RetryingWorkers(), pytest.param(Workers(processes=2), marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_batch_videos_match_single_runs(town, routes, workers):
    report = generate.run_many(town.db, routes, SETTINGS, "batch/", workers=workers)
    for video in report.videos:
        single = generate.run(town.db, video.route, SETTINGS, f"single/{video.route.stem}.mp4")
        assert (single.photos, single.frames) == (video.photos, video.frames)
    assert read_tree(Path("batch")) == read_tree(Path("single"))
    assert len(read_tree(Path("batch"))) == 6
    assert (report.frames, report.length_m, report.kept, report.failed) == (5, 30, 0, [])


@pytest.mark.slow
def test_invalid_routes_are_reported_and_do_not_stop_others(routes, run_swm):
    Path("routes/broken.gpx").write_text("<gpx")
    Path("routes/far.csv").write_text("lat,lon\n10,10\n10,10.001\n")
    options = "--model", "warp", "--size", "48x32", "--speed", 200, "--processes", 1, "--json"
    result = run_swm("generate", "--route", "routes", "--route", "missing.kml", *options, exit_code=2)
    report = json.loads(result.stdout)
    failed_routes = [failure["route"] for failure in report["failed"]]
    assert failed_routes == ["routes/broken.gpx", "routes/far.csv", "missing.kml"]
    assert [video["out"] for video in report["videos"]] == ["long.mp4", "short.mp4"]
    assert "3 of the 5 routes" in result.stderr
    assert not list(Path().glob(".*"))


@pytest.mark.slow
def test_summary_of_one_video_is_singular(routes, run_swm):
    Path("routes/long.geojson").unlink()
    assert "Would render 1 video (" in run_swm("generate", "--route", "routes", "--dry-run").stderr


def test_batch_dry_run_writes_nothing(town, routes):
    routes.append(Path("missing.gpx"))
    report = generate.run_many(town.db, routes, SETTINGS, "out", dry_run=True, workers=IN_PROCESS)
    assert (report.frames, len(report.failed)) == (5, 1)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("changes", "out", "message"),
    [({}, "a.mp4", "must be a DIRECTORY"), ({"model": "nimi"}, "out", "No model 'nimi'")],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_error_common_to_all_routes_is_raised_immediately(town, routes, changes, out, message, dry_run):
    with pytest.raises(InputError, match=message):
        generate.run_many(town.db, routes, SETTINGS.model_copy(update=changes), out, dry_run=dry_run)


@pytest.mark.slow
def test_routes_with_same_name_get_distinct_outputs(town, routes):
    for name in "Short.json", "short-2.json":
        Path(name).write_text(SHORT_ROUTE.read_text())
    paths = [SHORT_ROUTE, Path("Short.json"), Path("short-2.json"), Path("./Short.json")]
    report = generate.run_many(town.db, paths, SETTINGS, "out", workers=IN_PROCESS)
    assert [video.out.name for video in report.videos] == ["short.mp4", "Short-3.mp4", "short-2.mp4"]


@pytest.mark.slow
def test_cameras_file_does_not_replace_another_route(town, routes):
    edited_route = Path("short.cameras.geojson")
    geojson = Path("routes/long.geojson").read_text()
    edited_route.write_text(geojson)
    report = generate.run_many(
        town.db, [SHORT_ROUTE, edited_route], SETTINGS, overwrite=True, workers=IN_PROCESS
    )
    frame_counts = [(video.out.name, video.frames) for video in report.videos]
    assert frame_counts == [("short-2.mp4", 2), ("short.cameras.mp4", 3)]
    assert edited_route.read_text() == geojson
    with pytest.raises(InputError, match="only the cameras of videos"):
        generate.run_many(town.db, [Path()], SETTINGS)


@pytest.mark.slow
def test_rerun_reuses_its_videos_and_replaces_no_other_file(town, routes, rendered_routes):
    def run_batch(settings=SETTINGS, **options):
        rendered_routes.clear()
        return generate.run_many(town.db, routes, settings, "routes", workers=IN_PROCESS, **options)

    expected = replace(run_batch(), kept=2)
    for overwrite in False, True:
        assert run_batch(overwrite=overwrite) == expected
        assert not rendered_routes

    Path("routes/long.mp4").unlink()
    Path("routes/short.mp4").write_text("user data")
    (failure,) = run_batch().failed
    assert "short.mp4 exists" in failure.reason
    assert rendered_routes == [Path("routes/long.geojson")]
    assert Path("routes/short.mp4").read_text() == "user data"

    slower = SETTINGS.model_copy(update={"speed": 5})
    assert len(run_batch(slower).failed) == 2
    assert not rendered_routes
    assert run_batch(slower, overwrite=True).frames == 10


@pytest.mark.slow
@pytest.mark.parametrize("out", ["batch", "a.mp4", "frames/", None])
def test_run_killed_at_any_rename_matches_uninterrupted_run(town, routes, rendered_routes, out, monkeypatch):
    route = SHORT_ROUTE.absolute()
    root = Path.cwd()

    def run_in(directory):
        directory.mkdir(exist_ok=True)
        monkeypatch.chdir(directory)
        if out == "batch":
            assert not generate.run_many(town.db, [route.parent], SETTINGS, out, workers=IN_PROCESS).failed
        else:
            generate.run(town.db, route, SETTINGS, out)

    def rename_or_kill(*paths, rename=os.replace):
        if next(rename_counter) == kill_index:
            raise SimulatedKill
        rename(*paths)

    run_in(root / "uninterrupted")
    video_count = len(rendered_routes)
    monkeypatch.setattr(os, "replace", rename_or_kill)
    for kill_index in count():
        rename_counter = count()
        directory = root / f"killed{kill_index}"
        rendered_routes.clear()
        try:
            with monkeypatch.context() as patch:
                patch.setattr("shutil.rmtree", lambda *_, **__: None)  # A killed process does not clean up.
                run_in(directory)
            break
        except SimulatedKill:
            run_in(directory)
        assert read_tree(directory) == read_tree(root / "uninterrupted")
        assert len(rendered_routes) == video_count
        assert len(list_video_records(town.db)) == video_count * (kill_index + 2)
    assert kill_index >= 6


def test_concurrent_commands_never_share_an_output(town, routes, monkeypatch):
    monkeypatch.setattr(staging, "_LOCK_TIMEOUT_S", 0)
    with staging.StagedOutput(OutputPaths.from_argument("short.mp4")).lock_output():
        assert generate.run(town.db, SHORT_ROUTE, SETTINGS).out.name == "short-2.mp4"
        with pytest.raises(InputError, match="Another swm command is writing short"):
            generate.run(town.db, SHORT_ROUTE, SETTINGS, "short.mp4", overwrite=True)


@pytest.mark.slow
def test_file_that_appears_during_rendering_is_not_replaced(town, routes, monkeypatch):
    def render_and_create_file(job, staged, render=RenderJob.render):
        render(job, staged)
        staged.output.path.touch()

    monkeypatch.setattr(RenderJob, "render", render_and_create_file)
    assert generate.run(town.db, SHORT_ROUTE, SETTINGS).out.name == "short-2.mp4"
    with pytest.raises(InputError, match="--overwrite"):
        generate.run(town.db, SHORT_ROUTE, SETTINGS, "user.mp4")
    assert Path("short.mp4").read_bytes() == Path("user.mp4").read_bytes() == b""
