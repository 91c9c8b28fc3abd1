"""The video of one route: its frames, report and options."""

import json
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace
from PIL import ExifTags, Image

from stages import generate
from stages.errors import InputError
from stages.formats.video import iter_video_frames
from stages.generate import GenerateSettings
from stages.grounding.chunk_schedule import ChunkSchedule, iter_chunk_references
from stages.store.results import get_video_cameras_path, list_video_records
from tests.support.town import render_corridor

SETTINGS = GenerateSettings(model="warp", size=(90, 62), fps=2, speed=4)


@pytest.fixture
def route(write_route):
    """It gives 11 frames with SETTINGS."""
    return write_route("walk.geojson", [(3, 10), (3, 30.5)])


def read_frames(directory):
    return np.array(list(iter_video_frames(directory)), float)


@pytest.mark.slow
def test_frames_match_street_and_written_cameras_reproduce_them(town, route, tmp_path):
    settings = SETTINGS.model_copy(update={"size": (128, 96)})
    report = generate.run(town.db, route, settings, "first/")
    frames = read_frames(report.out)
    assert (report.frames, report.length_m, frames.shape) == (11, 20, (11, 96, 128, 3))
    assert np.abs(frames[2] - render_corridor(14.0, 0.0, 80.0)[0]).mean() < 6
    generate.run(town.db, report.cameras, settings, "second/")
    assert np.abs(read_frames(tmp_path / "second") - frames).mean() < 0.1
    assert "a survey (CC0)\n  a/0.jpg" in report.credits.read_text()
    record, _ = list_video_records(town.db)
    assert record["report"]["photos"] == report.photos
    assert record["path"] == str(tmp_path / "first")
    assert get_video_cameras_path(town.db, record["id"]).read_text() == report.cameras.read_text()


@pytest.mark.slow
def test_warp_command_writes_h264_without_importing_torch(route, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "swm_cli", "generate", "--route", route, "--json"]
    command += ["--model", "warp", "--size", "90x62", "--speed", "40"]
    result = subprocess.run(command, capture_output=True)
    assert b" numba\n" in result.stderr
    assert b" torch\n" not in result.stderr
    report = json.loads(result.stdout)
    with av.open(tmp_path / report["out"]) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        assert (stream.name, stream.average_rate) == ("h264", 24)
    assert len(frames) == report["frames"]
    frame = frames[0]
    assert (frame.width, frame.height, frame.format.name) == (90, 62, "yuv420p")
    assert (frame.color_range, frame.colorspace) == (ColorRange.MPEG, Colorspace.ITU709)


def test_network_receives_settings_and_its_frames_are_written(town, route, monkeypatch):
    rollout = Mock()
    world = rollout.WorldModel.load()
    world.stream.return_value = (np.full((62, 90, 3), value, np.uint8) for value in range(11))
    world.chunk_schedule = ChunkSchedule()
    world.iter_chunk_references = lambda street, cameras, **_: iter_chunk_references(
        street, cameras, world.chunk_schedule, 32
    )
    monkeypatch.setitem(sys.modules, "stages.rollout", rollout)
    options = {"prompt": "fog", "seed": 3, "guidance": 2.5, "fps": 2}
    settings = SETTINGS.model_copy(
        update=options | {"model": "mini", "device": "cpu", "prompts": {9.0: "snow"}}
    )
    report = generate.run(town.db, route, settings, "frames/")
    rollout.WorldModel.load.assert_called_with("mini", "cpu")
    assert world.stream.call_args.kwargs == options | {"prompt": {0: "fog", 5: "snow"}, "start": None}
    assert read_frames(report.out).mean(axis=(1, 2, 3)).tolist() == list(range(11))


def test_dry_run_rejects_unknown_model(town, route):
    with pytest.raises(InputError, match="No model 'nimi'"):
        generate.run(town.db, route, GenerateSettings(model="nimi"), dry_run=True)


def test_prompt_past_end_of_route_is_rejected(town, route):
    with pytest.raises(InputError, match="past the end"):
        generate.run(town.db, route, GenerateSettings(prompts={25: "fog"}), dry_run=True)


@pytest.mark.slow
def test_start_image_is_first_frame_and_fades_into_street(town, route, tmp_path):
    rotated = np.full((200, 124, 3), (250, 0, 0), np.uint8)
    rotated[:, :62] = 0, 0, 250
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # The left side is the top.
    Image.fromarray(rotated).save(tmp_path / "start.png", exif=exif)
    settings = SETTINGS.model_copy(update={"fps": 8, "speed": 8})
    street_frames = read_frames(generate.run(town.db, route, settings, "street/").out)
    settings = settings.model_copy(update={"start_image": tmp_path / "start.png", "blur": False})
    frames = read_frames(generate.run(town.db, route, settings, "faded/").out)
    assert (frames[0, :25] == (0, 0, 250)).all()
    assert (frames[0, -25:] == (250, 0, 0)).all()
    differences = np.abs(frames - street_frames).mean(axis=(1, 2, 3))
    assert differences[1] > 0.85 * differences[0]
    assert (np.diff(differences[1:9]) < 0).all()
    assert not differences[8:].any()


def test_start_image_of_another_format_is_rejected(town, route):
    with pytest.raises(InputError, match="Cannot read the start image"):
        generate.run(town.db, route, SETTINGS.model_copy(update={"start_image": route}))


@pytest.mark.slow
def test_existing_output_is_replaced_only_with_overwrite(town, route, tmp_path):
    assert [generate.run(town.db, route, SETTINGS).out.name for _ in range(2)] == ["walk.mp4", "walk-2.mp4"]
    generate.run(town.db, route, SETTINGS, "frames/")
    (tmp_path / "frames" / "notes.txt").touch()
    for out in ("walk.mp4", "frames"):
        with pytest.raises(InputError, match="--overwrite"):
            generate.run(town.db, route, SETTINGS, out)
    generate.run(town.db, route, SETTINGS.model_copy(update={"speed": 40}), "frames", overwrite=True)
    names = sorted(path.name for path in (tmp_path / "frames").iterdir())
    assert names == ["000000.png", "000001.png", "cameras.geojson", "credits.txt", "notes.txt"]


def test_failed_run_keeps_previous_video(town, route, tmp_path):
    report = generate.run(town.db, route, SETTINGS)
    expected = {path: path.read_bytes() for path in tmp_path.glob("walk*")}
    town.db.get_item_path("photos", report.photos[-1]).write_bytes(b"")
    with pytest.raises(InputError, match="corrupt"):
        generate.run(town.db, route, SETTINGS, report.out, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.name != "db"} == expected


def test_dry_run_gives_same_report_and_writes_nothing(town, route, tmp_path):
    initial_paths = set(tmp_path.rglob("*"))
    preview = generate.run(town.db, route, SETTINGS, "a/b.mp4", dry_run=True)
    assert set(tmp_path.rglob("*")) == initial_paths
    report = generate.run(town.db, route, SETTINGS, "a/b.mp4")
    render_fields = "out", "cameras", "credits", "chunking", "chunks", "elapsed_s"
    assert preview == replace(report, **dict.fromkeys(render_fields))


@pytest.mark.parametrize(
    ("settings", "out", "message"),
    [
        ({"prompt": "fog"}, None, "cannot follow a prompt"),
        ({"size": "833x480"}, None, "even"),
        ({"size": "large"}, None, "WIDTHxHEIGHT"),
        ({"fps": 0}, None, "fps"),
        ({}, "video.avi", "FILE.mp4"),
        ({}, "walk.geojson/video.mp4", "not a writable directory"),
    ],
)
def test_invalid_options_are_rejected(town, route, settings, out, message):
    with pytest.raises(InputError, match=message):
        generate.run(town.db, route, GenerateSettings.load(model="warp", **settings), out)


def test_stale_index_is_rejected(town, route):
    town.add_street("b", east=50)
    with pytest.raises(InputError, match="swm index"):
        generate.run(town.db, route, SETTINGS)
