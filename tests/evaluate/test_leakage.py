"""Generated frames stay bit-identical when the data that a model must not use is replaced by noise."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from stages import check, evaluate, stereo
from stages.evaluate import EvaluateSettings
from stages.evaluate.protocols import choose_protocol
from stages.formats.video import iter_png_frames
from stages.objects import blocks
from stages.store.depths import load_depth, save_depth
from stages.store.images import load_photo, save_photo
from stages.store.instances import load_instances, save_instances
from stages.store.tracks import load_tracks, save_tracks
from stages.workers import Workers
from tests.support.traffic_town import create_traffic_town

pytestmark = pytest.mark.slow

BASE_VALUES = {"source": "photos", "sequences": 1, "frames": 9, "size": "64x32", "metrics": ()}
PROTOCOL_VALUES = {
    "holdout": {"holdout": 4},
    "clips": {"source": "clips"},
    "other pass": {"length_m": 12},
    "same pass": {"length_m": 20},
}


def generate_frames(db, settings, directory):
    evaluate.run(db, settings, directory)
    return np.array([np.hsplit(rgb, 2)[1] for rgb in iter_png_frames(sorted(directory.glob("*/*.png")))])


def replace_with_noise(db, ids):
    rng = np.random.default_rng(0)
    for photo_id in ids:
        save_photo(db, photo_id, rng.integers(0, 256, load_photo(db, photo_id).shape, np.uint8))


@pytest.mark.parametrize("protocol_name", PROTOCOL_VALUES)
def test_frames_are_independent_of_excluded_photos(protocol_name, copy_street_db, checkpoint, tmp_path):
    clean_db, noisy_db = (
        copy_street_db(name, estimated_depth=True, single_date=protocol_name == "same pass") for name in "ab"
    )
    settings = EvaluateSettings(
        models=[checkpoint], device="cpu", **BASE_VALUES | PROTOCOL_VALUES[protocol_name]
    )
    protocol = choose_protocol(clean_db, settings)
    excluded_ids = protocol.cases[0].scope.excluded_ids
    assert protocol.name == protocol_name
    assert excluded_ids
    replace_with_noise(noisy_db, excluded_ids)
    # Any stored depth map may have been matched against an excluded photo.
    for photo in noisy_db.photos.list_rows():
        depth = load_depth(noisy_db, photo.id)
        save_depth(noisy_db, photo.id, replace(depth, distance=depth.distance / 3), "estimated")

    frames = generate_frames(clean_db, settings, tmp_path / "clean")
    assert np.array_equal(frames, generate_frames(noisy_db, settings, tmp_path / "noisy"))

    # As a control, the allowed photos affect every frame.
    replace_with_noise(noisy_db, {photo.id for photo in noisy_db.photos.list_rows()} - excluded_ids)
    assert (frames != generate_frames(noisy_db, settings, tmp_path / "control")).any(axis=(1, 2, 3)).all()


def test_holdout_depth_is_cached_until_stored_depth_changes(copy_street_db, monkeypatch):
    db = copy_street_db(estimated_depth=True, single_date=True)
    settings = EvaluateSettings(holdout=4, size="64x32")
    depth_paths = [db.get_item_path("depth", photo.id) for photo in db.photos.list_rows()]
    original_contents = [path.read_bytes() for path in depth_paths]
    estimate = Mock(wraps=stereo.estimate)
    monkeypatch.setattr(stereo, "estimate", estimate)

    assert evaluate.run(db, settings) == evaluate.run(db, settings)
    assert estimate.call_count == 1
    assert [path.read_bytes() for path in depth_paths] == original_contents

    changed_id = estimate.call_args.args[1][0]
    save_depth(db, changed_id, load_depth(db, changed_id), "estimated again")
    evaluate.run(db, settings)
    assert [call.args[1] for call in estimate.call_args_list[1:]] == [[changed_id]]


def test_corrupt_holdout_depth_is_recomputed(copy_street_db):
    db = copy_street_db(estimated_depth=True, single_date=True)
    settings = EvaluateSettings(holdout=2, size="32x32")

    def read_cache():
        return {path: path.is_file() and path.read_bytes() for path in (db.root / "holdout").rglob("*")}

    expected_report = evaluate.run(db, settings)
    expected_cache = read_cache()
    path = next((db.root / "holdout").rglob("*.npz"))
    path.write_bytes(expected_cache[path][:300] + b"xxxxxx" + expected_cache[path][306:])
    assert evaluate.run(db, settings) == expected_report
    assert read_cache() == expected_cache


def copy_shifted_instances(source_db, db, ids):
    for photo_id in ids:
        instances = load_instances(source_db, photo_id)
        save_instances(db, photo_id, replace(instances, labels=np.roll(instances.labels, 9, axis=1)), "exact")
    db.stages.invalidate_objects()


@pytest.mark.parametrize("depth_fingerprint", ["exact", "estimated"])
def test_frames_are_independent_of_stored_tracks_and_excluded_instances(depth_fingerprint, tmp_path):
    clean_db, noisy_db = (create_traffic_town(tmp_path / name).db for name in "ab")
    settings = EvaluateSettings(holdout=4, size="128x96")
    excluded_ids = choose_protocol(clean_db, settings).cases[0].scope.excluded_ids
    ids = {photo.id for photo in noisy_db.photos.list_rows()}
    replace_with_noise(noisy_db, excluded_ids)
    copy_shifted_instances(clean_db, noisy_db, excluded_ids)
    for photo_id in ids:
        # Any stored track may have been fitted to an excluded photo.
        tracks = load_tracks(clean_db, photo_id).tracks
        tracks.rows["position"] += 2
        tracks.rows["is_moving"] ^= True
        save_tracks(noisy_db, noisy_db.poses[photo_id], tracks, "exact")
        depth = load_depth(clean_db, photo_id)
        save_depth(clean_db, photo_id, depth, depth_fingerprint)
        if depth_fingerprint == "estimated" or photo_id in excluded_ids:
            save_depth(noisy_db, photo_id, replace(depth, distance=depth.distance / 3), depth_fingerprint)

    frames = generate_frames(clean_db, settings, tmp_path / "clean")
    assert np.array_equal(frames, generate_frames(noisy_db, settings, tmp_path / "noisy"))

    # As a control, the instances of the allowed photos affect the frames of warp, but not those of nearest.
    copy_shifted_instances(clean_db, noisy_db, ids - excluded_ids)
    control_frames = generate_frames(noisy_db, settings, tmp_path / "control")
    is_changed = (frames != control_frames).any(axis=(1, 2, 3))
    assert is_changed[:2].any()
    assert not is_changed[2:].any()


def test_holdout_tracks_are_cached_until_corrupt_or_outdated(tmp_path, monkeypatch):
    db = create_traffic_town(tmp_path / "db").db
    settings = EvaluateSettings(holdout=4, size="64x48")
    track_block = Mock(wraps=blocks.track_block)
    monkeypatch.setattr(blocks, "track_block", track_block)

    expected_report = evaluate.run(db, settings)
    assert evaluate.run(db, settings) == expected_report
    assert track_block.call_count == 1
    findings = check.run(db, Workers(processes=1)).damaged
    assert not [finding for finding in findings if "holdout" in finding.file.parts]

    (path,) = (db.root / "holdout").rglob("*.tracks")
    path.write_bytes(path.read_bytes()[:-40])
    assert evaluate.run(db, settings) == expected_report
    db.stages.invalidate_objects()
    assert evaluate.run(db, settings) == expected_report
    assert track_block.call_count == 3
    assert len(list((db.root / "holdout").rglob("*.tracks"))) == 1
