"""Every stage on two Ray nodes, with a worker killed in each parallel map, compared with a local run."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from stages import depth, evaluate, generate, index, ingest, interpolate, synth
from stages.store.database import Database
from stages.store.layout import OBJECT_ITEM_TYPES
from stages.workers import Workers
from tests.support.artifacts import read_artifacts

pytestmark = pytest.mark.slow

CITY_SETTINGS = synth.SynthSettings(
    seed=2, length_m=30, dates=1, spacing_m=3, panorama_width=640, gps_noise_m=0.3, clips=0
)
DEPTH_SETTINGS = {
    "solver": {"features": 500, "window": 8},
    "stereo": {"panorama_pixels": 8192, "neighbours": 2},
}


@dataclass(frozen=True)
class CrashingWorkers(Workers):
    """The first worker to take a task of each `map` is killed as it stores a file, or before it returns."""

    flag_directory: Path = Path()
    task_modules: set = field(default_factory=set)

    def map(self, task, calls, *arguments, **options):
        crash_flag = self.flag_directory / uuid.uuid4().hex

        def run_or_crash(*call):
            try:
                crash_flag.mkdir()
            except FileExistsError:
                return task(*call)
            sys.addaudithook(lambda event, _: event == "os.rename" and os.kill(os.getpid(), signal.SIGKILL))
            task(*call)
            os.kill(os.getpid(), signal.SIGKILL)

        for result in super().map(run_or_crash, calls, *arguments, **options):
            assert crash_flag.exists()
            self.task_modules.add(task.__module__)
            yield result


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    """The photos of a synthetic street. Three routes are in the sibling directory `routes`."""
    root = tmp_path_factory.mktemp("street")
    db = Database.create(root / "ground_truth")
    synth.run(db, CITY_SETTINGS, root / "photos")
    (root / "routes").mkdir()
    poses = [db.poses[photo.id] for photo in db.photos.list_rows()]
    points = [[pose.lon, pose.lat] for pose in poses]
    for name, coordinates in {"first": points[:5], "last": points[5:], "back": points[::-1]}.items():
        route = {"type": "LineString", "coordinates": coordinates}
        (root / "routes" / f"{name}.geojson").write_text(json.dumps(route))
    return root / "photos"


def strip_holdout_token(artifacts):
    """The holdout cache is named after the content token of the depth stage, which is random."""
    return {re.sub(r"holdout/\w+/", "holdout/", name): content for name, content in artifacts.items()}


def run_all_stages(photo_directory, workers):
    """Run the pipeline in the current directory, and return the evaluation report."""
    db = Database.create("db")
    ingest.run(db, [photo_directory], ingest.IngestSettings(), workers)
    assert depth.run(db, depth.DepthSettings(**DEPTH_SETTINGS), workers).posed == len(db.photos) > 8
    index.run(db)
    clip_settings = interpolate.InterpolateSettings(method="render", size="64x32", step_m=1.5, frames=6)
    assert interpolate.run(db, clip_settings, workers).made > 1
    video_settings = generate.GenerateSettings(model="warp", size="64x32", fps=2)
    report = generate.run_many(
        db, [photo_directory.parent / "routes"], video_settings, "videos", workers=workers
    )
    assert len(report.videos) == 3
    return evaluate.run(db, evaluate.EvaluateSettings(holdout=3, size="64x32"), workers=workers)


def test_cluster_with_killed_workers_matches_local_pool(cluster, photo_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("stages.interpolate.clip_updates._PIXELS_PER_TASK", 1)
    monkeypatch.setattr("stages.evaluate.runner._PIXELS_PER_TASK", 1)
    monkeypatch.setattr("stages.ingest.scheduler._MAX_BATCH_SIZE", 4)
    flag_directory = tmp_path / "flags"
    flag_directory.mkdir()
    crashing_workers = CrashingWorkers(cluster.address, flag_directory=flag_directory)
    reports = {}
    artifacts = {}
    for name, workers in {"local": Workers(processes=2), "cluster": crashing_workers}.items():
        work_directory = tmp_path / "work"  # Both runs use one path, because records contain video paths.
        work_directory.mkdir()
        monkeypatch.chdir(work_directory)
        reports[name] = run_all_stages(photo_directory, workers)
        artifacts[name] = strip_holdout_token(read_artifacts(work_directory))
        work_directory.rename(tmp_path / name)
    packages = {module.split(".")[1] for module in crashing_workers.task_modules}
    assert packages >= {"ingest", "depth", "interpolate", "generate", "evaluate"}
    assert crashing_workers.task_modules >= {"stages.depth.window_tasks", "stages.stereo.depth_updates"}
    assert artifacts["cluster"] == artifacts["local"]
    assert reports["cluster"] == reports["local"]


def test_objects_on_cluster_with_killed_workers_match_local_pool(
    cluster, photo_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("stages.objects.blocks.MAX_BLOCK_SIZE", 6)
    monkeypatch.setattr("stages.objects.blocks._MIN_END_BLOCK_SIZE", 2)
    crashing_workers = CrashingWorkers(cluster.address, flag_directory=tmp_path)
    results = []
    for name, workers in {"local": Workers(processes=2), "cluster": crashing_workers}.items():
        db = Database(shutil.copytree(photo_directory.parent / "ground_truth", tmp_path / name))
        for photo in db.photos.list_rows()[:2]:  # The other photos keep their exact instances.
            db.remove_item_files(photo.id, "instances")
        objects = depth.run(db, depth.DepthSettings(objects=True), workers).objects
        assert objects.tracks and not objects.missing
        results.append(
            [objects, *(read_artifacts(db.get_path(item_type)) for item_type in OBJECT_ITEM_TYPES)]
        )
    assert crashing_workers.task_modules >= {"stages.depth.instance_updates", "stages.depth.track_updates"}
    assert results[0] == results[1]


def test_command_line_joins_cluster(cluster, photo_directory, run_swm, tmp_path):
    result = run_swm(
        "ingest", photo_directory, "--db", "db", "--ray", cluster.address, "--json", cwd=tmp_path
    )
    assert json.loads(result.stdout)["added"] == len(list(tmp_path.glob("db/photos/*/*.jpg"))) > 8


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "127.0.0.1", "http://127.0.0.1:{}", ""])
def test_invalid_address_fails_immediately(address, run_swm, tmp_path, photo_directory):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        ray_address = address.format(closed_socket.getsockname()[1])
        result = run_swm(
            "ingest", photo_directory, "--db", tmp_path / "db", "--ray", ray_address, exit_code=2
        )
    assert "Cannot join the Ray cluster" in result.stderr
