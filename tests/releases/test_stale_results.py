"""Incorrect results of an earlier release are stale, and training runs that used them can still finish."""

import json
import os
import shutil
from pathlib import Path

import pytest

from stages import index, interpolate, pair, train
from stages.errors import InputError
from stages.store.clips import list_clip_ids
from stages.store.database import Database
from stages.store.signatures import format_image_signatures
from stages.store.sqlite import open_transaction
from stages.store.stage_records import ALGORITHM_VERSIONS, StageRecords
from stages.train import trainer
from tests.support.fault_harness import CONFIGS

FIXTURE_DIRECTORY = Path(__file__).parent / "0.1.0"
INTERPOLATE_SETTINGS = interpolate.InterpolateSettings(method="render", size=(32, 16), step_m=1)


@pytest.fixture
def db(tmp_path):
    """The database of swm 0.1.0, with its photos blurred at time 2 and its clips interpolated at time 3."""
    db = Database(shutil.copytree(FIXTURE_DIRECTORY / "db", tmp_path / "db"))
    set_mtimes(db, "photos", 2)
    set_mtimes(db, "clips", 3)
    with open_transaction(db.get_path("ingest.sqlite")) as connection:
        for photo in db.photos.list_rows():
            query = "UPDATE receipts SET faces = 'blurred', files = ? WHERE id = ?"
            connection.execute(query, (format_image_signatures(db, photo.id), photo.id))
    return db


@pytest.fixture
def train_settings(tmp_path):
    path = tmp_path / "train.toml"
    path.write_text(CONFIGS["train.toml"])
    return train.TrainSettings.load(path, validation=0)


def set_mtimes(db, item_type, seconds):
    for path in db.root.glob(f"{item_type}/*/*"):
        os.utime(path, (seconds, seconds))


def mark_written_by_0_2(db):
    for stage in "index", "pair":
        path = db.get_path(f"reports/{stage}.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"seal": None}))


def start_run_on_old_pairs(db, run_directory, train_settings, monkeypatch):
    """Leave a run that stopped at step 2, as swm 0.1 would."""
    save_state = trainer.save_state

    def save_and_interrupt(directory, state):
        save_state(directory, state)
        if directory == run_directory:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StageRecords, "require_current", lambda *_: None)
        patch.setattr(trainer, "save_state", save_and_interrupt)
        train.run([db], run_directory, train_settings)


def test_index_and_pairs_of_0_1_are_stale_until_they_are_rebuilt(db):
    assert [db.stages.get_state(stage) for stage in ALGORITHM_VERSIONS] == [
        "current",
        "current",
        "stale",
        "stale",
    ]
    old_pairs = db.get_path("pairs.jsonl").read_bytes()
    old_clip_ids = list_clip_ids(db)
    index.run(db)
    assert db.stages.get_state("pair") == "stale"
    pair.run(db, pair.PairSettings())
    assert (db.stages.get_state("pair"), db.stages.load_record("pair").settings["targets"]) == ("current", 3)
    assert db.get_path("pairs.jsonl").read_bytes() != old_pairs
    assert list_clip_ids(db) == old_clip_ids


def test_results_of_0_2_are_current_until_the_algorithm_version_increases(db, monkeypatch):
    mark_written_by_0_2(db)
    assert db.stages.get_state("pair") == "current"
    monkeypatch.setitem(ALGORITHM_VERSIONS, "pair", 3)
    assert (db.stages.get_state("index"), db.stages.get_state("pair")) == ("current", "stale")


@pytest.mark.parametrize(
    "item_type", ["clips", "photos"], ids=["older than the blurring", "times not preserved"]
)
def test_clips_that_may_predate_blurring_are_stale_and_then_deleted(db, item_type, caplog):
    mark_written_by_0_2(db)
    set_mtimes(db, item_type, 1)
    assert db.stages.get_state("pair") == "stale"
    assert pair.run(db, pair.PairSettings()).clip_pairs == 0
    assert list_clip_ids(db) == []
    assert "Deleted 2 interpolated clips" in caplog.text
    clip_count = interpolate.run(db, INTERPOLATE_SETTINGS).made
    assert pair.run(db, pair.PairSettings()).clip_pairs == clip_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_run_on_pairs_of_0_1_resumes(db, train_settings, tmp_path, monkeypatch, caplog, is_rebuilt):
    start_run_on_old_pairs(db, tmp_path / "run", train_settings, monkeypatch)
    with pytest.raises(InputError, match="swm index"):
        train.run([db], tmp_path / "new", train_settings)
    if is_rebuilt:
        index.run(db)
        pair.run(db, pair.PairSettings())
    report = train.run([db], tmp_path / "run", train_settings)
    assert (report.resumed_at, report.steps) == (2, 4)
    assert "continues on the pairs from swm 0.1" in caplog.text


@pytest.mark.slow
def test_run_does_not_resume_on_unblurred_clips(db, train_settings, tmp_path, monkeypatch):
    start_run_on_old_pairs(db, tmp_path / "run", train_settings, monkeypatch)
    clips = shutil.copytree(db.get_path("clips"), tmp_path / "clips")
    set_mtimes(db, "clips", 1)
    for stage in "index", "pair":
        with pytest.raises(InputError, match=f"swm {stage}"):
            train.run([db], tmp_path / "run", train_settings)
        index.run(db)
    shutil.copytree(clips, db.get_path("clips"), dirs_exist_ok=True)  # This simulates `swm interpolate`
    assert train.run([db], tmp_path / "run", train_settings).resumed_at == 2
    assert len(list((tmp_path / "run" / "cache").glob("*-blurred.safetensors"))) == 2
