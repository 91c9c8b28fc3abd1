import json

import numpy as np
import pytest

from stages import pair as pair_stage
from stages.errors import InputError
from stages.pair import PairSettings
from stages.store.clips import Clip, ClipInfo, save_clip
from stages.store.pairs import load_pairs

DAY_S = 86_400.0


def build_pairs(town, **settings):
    pair_stage.run(town.build_index(), PairSettings(**{"targets": 3} | settings).with_defaults())
    return load_pairs(town.db)


def add_clip(town, clip_id, time, east=1.0):
    poses = [town.frame.to_geo_pose(town.make_camera(east, north)) for north in range(30, 61)]
    distance = np.ones((len(poses), 2, 2))
    rgb = np.zeros((*distance.shape, 3), np.uint8)
    info = ClipInfo(clip_id, "vehicle", time, 10.0, 70.0, "", poses)
    save_clip(town.db, Clip(info, rgb, distance, distance < 0, np.zeros((len(poses), 4))))


def test_references_come_from_nearest_other_date_that_covers_window(town):
    first_ids = town.add_street("a")
    second_ids = town.add_street("b", start=3, stop=103, time=DAY_S)
    town.add_street("c", time=9 * DAY_S)
    town.add_sequence("crossing", [(east, 0) for east in (-20, 20)], time=7200)
    pairs = [pair for pair in build_pairs(town, targets=5, references=6) if pair.targets[0] in first_ids]
    assert [pair.targets for pair in pairs] == [first_ids[:5], first_ids[5:10]]
    for pair in pairs:
        assert len(set(pair.references)) == 6
        assert set(pair.references) <= set(second_ids)
        assert pair.references[:5] == [second_ids[first_ids.index(photo_id)] for photo_id in pair.targets]
        assert pair.gap_s == pytest.approx(DAY_S, abs=10)


def test_panoramas_face_travel_direction_with_one_seeded_yaw_per_window(town):
    for name, time in (("a", 0), ("b", DAY_S)):
        town.add_sequence(name, [(-east, 0) for east in range(0, 300, 10)], time=time, heading=33)
    pairs = build_pairs(town, max_yaw=40)
    yaws = np.array([[pose.heading - 270 for pose in pair.poses] for pair in pairs])
    assert np.ptp(yaws, axis=1).max() < 0.1
    assert np.abs(yaws).max() <= 40.1
    assert yaws.std() > 10
    assert build_pairs(town, max_yaw=40, seed=1) != pairs == build_pairs(town, max_yaw=40)


def test_pinhole_targets_keep_pose_and_get_references_facing_same_direction(town):
    target_ids = town.add_street("a", hfov=60, heading=5, pitch=3)
    town.add_street("backward", hfov=60, heading=180, time=DAY_S)
    forward_ids = town.add_street("forward", hfov=60, time=2 * DAY_S)
    pair = next(pair for pair in build_pairs(town) if pair.targets[0] == target_ids[0])
    assert (pair.poses[0].heading, pair.poses[0].pitch, pair.hfov) == (5, 3, 60)
    assert set(pair.references) <= set(forward_ids)


def test_dense_stop_does_not_hide_other_date(town):
    stop_ids = town.add_sequence("a", [(0, 0.001 * step) for step in range(60)])
    town.add_street("b", east=4, stop=10, time=DAY_S)
    assert [photo_id for pair in build_pairs(town) for photo_id in pair.targets] == stop_ids


def test_clip_gets_all_photos_along_it_from_one_other_capture(town):
    town.add_street("same hour", time=DAY_S + 600)
    nearest_ids = town.add_street("near", time=3 * DAY_S)
    town.add_street("far", time=-5 * DAY_S)
    add_clip(town, "aa", DAY_S)
    add_clip(town, "bb", DAY_S, east=500)
    (pair,) = [pair for pair in build_pairs(town) if pair.clip]
    assert (pair.clip, pair.targets, len(pair.poses), pair.hfov) == ("aa", [], 31, 70)
    assert set(pair.references) == set(nearest_ids[1:9])
    add_clip(town, "cc", DAY_S)
    assert [pair.clip for pair in build_pairs(town) if pair.clip] == ["aa", "cc"]


@pytest.mark.slow
def test_single_date_is_rejected_without_same_time(town, run_swm):
    town.add_street("a")
    root = town.build_index().root
    stderr = run_swm("pair", "--db", root, exit_code=2).stderr
    assert "one capture date" in stderr
    assert "--same-time" in stderr
    assert town.db.stages.get_state("pair") == "missing"
    report = json.loads(run_swm("pair", "--db", root, "--same-time", "--targets", 3, "--json").stdout)
    assert report["pairs"] == report["same_time_pairs"] == 3
    assert all(
        pair.references and not set(pair.targets) & set(pair.references) for pair in load_pairs(town.db)
    )


@pytest.mark.parametrize(
    ("times", "east", "reason"), [((None, None), 0, "has a capture time"), ((0, DAY_S), 500, "No street")]
)
def test_error_names_reason_for_no_pairs(town, times, east, reason):
    town.add_street("a", time=times[0])
    town.add_street("b", time=times[1], east=east)
    with pytest.raises(InputError, match=reason):
        build_pairs(town)


def test_current_pairs_are_reused_and_truncated_pairs_rebuilt(town):
    town.add_street("a")
    town.add_street("b", time=DAY_S)
    pairs = build_pairs(town)
    assert load_pairs(town.db, every=2) == pairs[::2]
    path = town.db.get_path("pairs.jsonl")
    mtime_ns = path.stat().st_mtime_ns
    assert build_pairs(town) == pairs
    assert path.stat().st_mtime_ns == mtime_ns
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="swm pair"):
        load_pairs(town.db)
    assert build_pairs(town) == pairs


@pytest.mark.parametrize(("east", "up"), [(0, 10), (15, 2)], ids=["overpass", "parallel street"])
def test_photos_of_other_streets_are_not_references(town, east, up):
    target_ids = town.add_street("a")
    town.add_sequence("b", [(east, north, up) for north in range(0, 101, 5)], time=DAY_S)
    lane_ids = town.add_street("c", east=-3.5, time=9 * DAY_S)
    add_clip(town, "aa", 0)
    pairs = [pair for pair in build_pairs(town) if pair.clip or pair.targets[0] in target_ids]
    assert len(pairs) == 4
    assert all(set(pair.references) <= set(lane_ids) for pair in pairs)


def test_added_photos_change_no_distant_pair(town):
    town.add_street("m")
    town.add_street("n", time=DAY_S)
    before = build_pairs(town)
    town.add_street("a", east=500, time=-DAY_S)
    town.add_street("b", east=500, time=2 * DAY_S)
    after = build_pairs(town)
    assert len(after) == 2 * len(before)
    assert all(pair in after for pair in before)


def test_settings_are_remembered_until_set_again(town):
    town.add_street("a")
    town.add_street("b", time=DAY_S)
    expected = build_pairs(town, seed=4)
    town.db.stages.invalidate_record("pair")
    pair_stage.run(town.db, PairSettings())
    assert load_pairs(town.db) == expected
    with pytest.raises(InputError, match="Lower --targets"):
        pair_stage.run(town.db, PairSettings(targets=64))
    pair_stage.run(town.db, PairSettings(references=1))
    assert {(len(pair.targets), len(pair.references)) for pair in load_pairs(town.db)} == {(3, 1)}
    pair_stage.run(town.db, PairSettings(references=2).with_defaults())
    assert {(len(pair.targets), len(pair.references)) for pair in load_pairs(town.db)} == {(5, 2)}
