"""No command overwrites a user's file, reads a newer format, or writes concurrently with another."""

import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from stages.store.database import Database
from stages.utils.filesystem import lock_directory
from swm_cli.app import COMMAND_NAMES
from tests.support.artifacts import list_files
from tests.support.fault_harness import STEPS

_GENERATE = "generate --db city --route exported/route.geojson --model warp --size 64x32 --fps 1"
_TRAIN = "train --db city --config train.toml"
_EVALUATE = "evaluate --db city --metrics psnr --size 64x32"

CITY_COMMANDS = {
    **{name: STEPS[name].command for name in ("synth", "index", "interpolate", "pair", "train", "generate")},
    "ingest": "ingest exported --db city",
    "depth": "depth --db city",
    "evaluate": _EVALUATE,
    "inspect": "inspect --db city",
    "remove": "remove --db city date0_0000.jpg",
    "check": "check --db city",
    "exchange": "exchange export posed --db city",
    "demo": "demo --out .",
}


def read_snapshot(directory):
    paths = list_files(directory)
    return {name: path.read_bytes() for name, path in paths.items() if path.name != "ingest.sqlite"}


def assert_rejected(harness, command, message):
    snapshot = read_snapshot(harness.directory)
    result = harness.run_command(command)
    assert result.exit_code == 2, result.output
    assert message in result.output
    assert read_snapshot(harness.directory) == snapshot


@pytest.mark.parametrize(
    ("user_file", "command"),
    [
        ("run/model.safetensors", f"{_TRAIN} --out run"),
        ("run/run.json", f"{_TRAIN} --out run"),
        ("run", f"{_TRAIN} --out run"),
        ("page.html", "inspect --db city --html page.html"),
        ("posed/images/0000000.jpg", "exchange export posed --db city"),
        ("posed", "exchange export posed --db city"),
        ("city0/photos/photos.csv", "demo --out ."),
        ("city0/truth/index.npy", "demo --out ."),
        ("new/catalogue.sqlite", "synth --db new --config synth.toml"),
        ("user/route.geojson", "synth --db city --config synth.toml --photos user"),
        ("new/pairs.jsonl", "ingest exported --db new"),
        ("saved/notes.txt", f"{_EVALUATE} --save saved"),
        ("tests/notes.txt", f"{_EVALUATE} --export tests"),
        ("video.mp4", f"{_GENERATE} --out video.mp4"),
        ("video.cameras.geojson", f"{_GENERATE} --out video.mp4"),
        ("video.credits.txt", f"{_GENERATE} --out video.mp4"),
        ("frames/000001.png", f"{_GENERATE} --out frames/"),
        ("frames/credits.txt", f"{_GENERATE} --out frames/"),
    ],
)
def test_user_file_is_not_overwritten(harness, user_file, command):
    harness.restore_after("pair")
    path = harness.directory / user_file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"fingerprint": "of another program"}')
    snapshot = read_snapshot(harness.directory)
    result = harness.run_command(command)
    assert result.exit_code == 2, result.output
    assert "choose a" in result.output.lower()
    assert snapshot.items() <= read_snapshot(harness.directory).items()


def test_posed_dataset_is_not_added_to_ingested_photos(harness):
    harness.restore_after("index_db")
    assert_rejected(harness, "synth --db db --config synth.toml", "contains other photos")
    pose = Database(harness.directory / "db").poses.list_rows()[0]
    harness.run_successfully(f"exchange export posed --db db --lat {pose.lat} --lon {pose.lon} --radius 1")
    assert len(list((harness.directory / "posed/images").iterdir())) == 8
    assert_rejected(harness, "exchange import posed --db db", "contains other photos")


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_newer_database_is_rejected(harness, name):
    harness.restore_after("pair")
    (harness.directory / "city/swm.json").write_text('{"format": 2}')
    shutil.copytree(harness.directory / "city", harness.directory / "city0/truth")
    assert_rejected(harness, CITY_COMMANDS[name], "has format 2, and this swm reads up to 1. Upgrade swm.")


@pytest.mark.parametrize(
    "command",
    [
        f"{_TRAIN} --out next --init run",
        _GENERATE.replace("warp", "run"),
        f"{_EVALUATE} --model run",
        "interpolate --db city --model run",
    ],
)
def test_newer_checkpoint_is_rejected(harness, command):
    harness.restore_after("train")
    path = harness.directory / "run/model.safetensors"
    with safe_open(path, "np") as checkpoint:
        header = json.loads(checkpoint.metadata()["swm"]) | {"format": 2}
    save_file(load_file(path), path, {"swm": json.dumps(header)})
    result = harness.run_command(command)
    assert result.exit_code == 2
    assert "has format 2" in result.output
    assert "Upgrade swm" in result.output


def test_newer_run_is_rejected(harness):
    harness.restore_after("train")
    (harness.directory / "run/run.json").write_text('{"format": 2}')
    assert_rejected(harness, STEPS["train"].command, "run.json has format 2")
    assert_rejected(harness, "inspect --db city --html page.html --run run", "run.json has format 2")


@pytest.mark.parametrize(
    "name", ["ingest", "depth", "index", "pair", "interpolate", "synth", "check", "remove"]
)
def test_second_writer_is_rejected(harness, name):
    harness.restore_after("pair")
    with Database(harness.directory / "city").lock_for_writing():
        assert_rejected(harness, CITY_COMMANDS[name], "Another swm command is writing to city")


def test_second_run_in_same_directory_is_rejected(harness):
    harness.restore_after("train")
    with lock_directory(harness.directory / "run", ""):
        assert_rejected(harness, STEPS["train"].command, "Another swm train is running in run")
