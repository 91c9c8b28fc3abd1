"""The setting `traffic`, with the warp and the small model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from stages import generate
from stages.errors import InputError
from stages.formats.video import iter_video_frames
from stages.generate import GenerateSettings
from stages.generate.report import parse_report
from stages.store.results import list_video_records
from tests.support.traffic_town import create_traffic_town, find_visible_cars

VALUES = {"model": "warp", "size": (128, 96), "fps": 2, "speed": 2, "device": "cpu"}


@pytest.fixture
def town(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return create_traffic_town(tmp_path / "db")


@pytest.fixture
def route(town, tmp_path):
    path = tmp_path / "route.geojson"
    path.write_text(json.dumps({"type": "LineString", "coordinates": town.to_lon_lat([(0, 3), (0, 8)])}))
    return path


def generate_frames(town, route, **values):
    report = generate.run(town.db, route, GenerateSettings(**VALUES | values), "frames/", overwrite=True)
    return list(iter_video_frames(report.out))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["warp", "mini"])
def test_traffic_selects_objects_in_output_and_warp_panel(town, route, model):
    for traffic, expected in {"recorded": {"parked", "moving"}, "parked": {"parked"}, "none": set()}.items():
        for frame in generate_frames(town, route, model=model, traffic=traffic, panels=True):
            assert [find_visible_cars(panel) for panel in np.hsplit(frame[:96], 2)] == [expected, expected]
        assert list_video_records(town.db)[-1]["report"]["traffic"] == traffic


@pytest.mark.slow
def test_guide_and_geometric_reference_of_mini_follow_traffic(town, route, monkeypatch):
    from stages.rollout.pipelines import guided

    encode_renders = Mock(wraps=guided.encode_renders)
    monkeypatch.setattr(guided, "encode_renders", encode_renders)
    generate_frames(town, route, model="mini", traffic="parked")
    _, guides, warps, *_ = encode_renders.call_args.args
    assert all(find_visible_cars(frame.rgb) == {"parked"} for frame in [*guides, *warps])


@pytest.mark.slow
def test_start_image_fades_into_street_without_traffic(town, route, tmp_path):
    Image.new("RGB", VALUES["size"], "gray").save(tmp_path / "start.png")
    frames = generate_frames(town, route, traffic="none", start_image=tmp_path / "start.png", blur=False)
    assert (frames[0] == 128).all()
    assert not any(map(find_visible_cars, frames))


@pytest.mark.parametrize("dry_run", [False, True])
def test_photo_without_tracks_fails_before_rendering(town, route, tmp_path, dry_run):
    town.db.get_item_path("tracks", list(town.positions)[4]).unlink()
    with pytest.raises(InputError, match=r"--traffic none needs the objects in a/4.jpg.*Run: swm depth"):
        generate.run(town.db, route, GenerateSettings(**VALUES, traffic="none"), "frames/", dry_run=dry_run)
    assert not (tmp_path / "frames").exists()


@pytest.mark.slow
def test_changed_traffic_or_tracks_make_video_stale(town, route):
    def count_reused(**values):
        settings = GenerateSettings(**VALUES | values)
        return generate.run_many(town.db, [route], settings, "videos", overwrite=True).kept

    assert [count_reused(), count_reused(traffic="recorded")] == [0, 1]
    assert [count_reused(traffic="parked"), count_reused(traffic="parked")] == [0, 1]
    town.db.stages.invalidate_objects()
    assert count_reused(traffic="parked") == 0


def test_default_traffic_keeps_fingerprints_and_records_valid(town, route):
    assert "traffic" not in GenerateSettings().model_dump()
    values = vars(generate.run(town.db, route, GenerateSettings(**VALUES), dry_run=True)).copy()
    del values["traffic"]
    assert parse_report(values, route).traffic == "recorded"


@pytest.mark.slow
def test_command_imports_objects_only_if_database_has_them(town, route):
    def run_command(*arguments):
        command = [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "swm_cli",
            "generate",
            "--route",
            route,
            "--json",
        ]
        command += ["--model", "warp", "--size", "64x48", "--fps", "2", *arguments]
        environment = os.environ | {"PYTHONPATH": str(Path(generate.__file__).parents[2])}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    result = run_command("--traffic", "parked")
    assert json.loads(result.stdout)["traffic"] == "parked"
    assert "stages.objects" in result.stderr
    assert " torch\n" not in result.stderr
    shutil.rmtree(town.db.get_path("tracks"))
    result = run_command()
    assert json.loads(result.stdout)["traffic"] == "recorded"
    assert "stages.objects" not in result.stderr
    result = run_command("--traffic", "none")
    assert result.returncode == 2
    assert "swm depth" in result.stderr
