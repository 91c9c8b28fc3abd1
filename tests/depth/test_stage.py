"""The reports, failures and reruns of the depth stage, with the real solvers."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.support.posed_street import measure_pose_errors, render_sequence, store_photos
from stages import depth, index
from stages.depth.estimation import list_unposed_photos, update_poses
from stages.errors import InputError
from stages.store.images import save_mask
from stages.store.points import load_points
from stages.store.spatial_index import SpatialIndex

pytestmark = pytest.mark.slow


def replace_with_noise(sample):
    rng = np.random.default_rng(sample.photo.rank)
    return replace(sample, rgb=rng.integers(0, 255, (90, 120, 3), np.uint8).repeat(4, 0).repeat(4, 1))


def list_changed_ranks(db, previous_poses):
    return sorted(db.photos[pose.id].rank for pose in set(db.poses.list_rows()) - set(previous_poses))


def test_command_reports_and_excludes_unposed_photos(tmp_path, samples, run_swm):
    blank = replace(samples[5], rgb=np.full_like(samples[5].rgb, 128))
    db = store_photos(
        tmp_path / "db", [*samples[:2], replace_with_noise(samples[2]), *samples[3:5], blank, samples[6]]
    )
    (tmp_path / "small.toml").write_text("[stereo]\nphoto_pixels = 4096\n")
    arguments = "depth", "--db", db.root, "--config", tmp_path / "small.toml", "--json"
    result = run_swm(*arguments)
    report = json.loads(result.stdout)
    assert (report["method"], report["posed"], report["depth"]["method"]) == ("refine", 5, "stereo")
    assert [photo["file"] for photo in report["unposed"]] == ["date0_2.jpg", "date0_5.jpg"]
    assert "date0_2.jpg has no pose: it shares too few features" in result.stderr
    assert 0.3 < report["gps_residual"]["median_m"] < 2
    assert index.run(db).left_out == 2 and len(SpatialIndex.load(db).entries) == 5

    rerun = json.loads(run_swm(*arguments).stdout)
    assert (rerun["redone"], rerun["depth"]["made"], rerun["unposed"]) == (0, 0, report["unposed"])
    assert db.stages.get_state("index") == "current"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--poses", "guess"], "'refine', 'given' or 'da3'"), (["--da3-python", "nowhere"], "da3_python")],
)
def test_invalid_options_are_rejected(posed_db, run_swm, arguments, message):
    assert message in run_swm("depth", "--db", posed_db.root, *arguments, exit_code=2).stderr


def test_degenerate_input_fails_with_its_reason(tmp_path, city, samples, solve_poses):
    def move_gps(sample, source):
        return sample.replace_metadata(lat=source.photo.lat, lon=source.photo.lon)

    shuffled = [samples[rank] for rank in (3, 0, 6, 2, 7, 1, 5, 4)]
    cases = {
        "too few features": [replace_with_noise(sample) for sample in samples[:3]],
        "same position": render_sequence(city, [samples[0].camera] * 3),
        "no direction or scale": [move_gps(sample, samples[0]) for sample in samples[:4]],
        "contradict their GPS": list(map(move_gps, samples[:8], shuffled)),
    }
    for reason, case_samples in cases.items():
        db = store_photos(tmp_path / reason, case_samples)
        with pytest.raises(InputError, match=f"No photo could be posed.*{reason}"):
            solve_poses(db)
        assert not db.poses.list_rows() and db.stages.get_state("depth") == "missing"


def test_rerun_solves_poses_only_if_settings_changed(posed_db, solve_poses):
    previous_poses = posed_db.poses.list_rows()
    assert solve_poses(posed_db).stored_count == 0 and not list_changed_ranks(posed_db, previous_poses)
    assert solve_poses(posed_db, features=1000).stored_count == 10


def test_added_photos_change_only_neighboring_poses(posed_db, city, samples, solve_poses):
    previous_poses = posed_db.poses.list_rows()
    solve_poses(store_photos(posed_db.root, samples[10:12]))
    assert list_changed_ranks(posed_db, previous_poses) == [7, 8, 9, 10, 11]
    assert measure_pose_errors(posed_db, city, samples).position_m < 0.1


def test_new_mask_is_applied_and_changes_only_neighboring_poses(posed_db, samples, solve_poses):
    previous_poses = posed_db.poses.list_rows()
    save_mask(posed_db, samples[0].photo.id, np.tile(np.arange(480) < 240, (360, 1)))
    solve_poses(posed_db)
    assert list_changed_ranks(posed_db, previous_poses) == [0, 1, 2, 3]
    assert load_points(posed_db, samples[0].photo.id)[:, 0].max() < 0.1


def test_deleted_pose_is_solved_again(posed_db, city, samples, solve_poses):
    posed_db.poses.delete_rows([samples[4].photo.id])
    assert solve_poses(posed_db).stored_count == 1
    errors = measure_pose_errors(posed_db, city, samples)
    assert errors.posed_count == 10 and errors.position_m < 0.1


def test_metadata_poses_are_stored_unchanged(posed_db, samples):
    samples = [sample.replace_metadata(heading=10.0 * sample.photo.rank, pitch=2.0) for sample in samples[:9]]
    updater = update_poses(store_photos(posed_db.root, samples), depth.DepthSettings(poses="given"))
    for photo in (sample.photo for sample in samples):
        pose = posed_db.poses[photo.id]
        assert tuple(vars(pose.geo).values()) == (photo.lat, photo.lon, photo.alt, photo.heading, 2.0, 0.0)
        assert pose.hfov == 70 and not len(load_points(posed_db, photo.id))
    unposed = [(photo.file, photo.reason[:17]) for photo in list_unposed_photos(updater)]
    assert unposed == [("date0_9.jpg", "it has no heading")]
