from dataclasses import replace

import numpy as np
import pytest

from stages import index
from stages.errors import InputError
from stages.evaluate import EvaluateSettings, segment_sampling
from stages.evaluate.protocols import choose_protocol
from stages.store.clips import INTERPOLATED, list_clips, load_clip, save_clip

pytestmark = pytest.mark.slow


def create_protocol(db, **values):
    return choose_protocol(db, EvaluateSettings(**values))


def get_photo_names(db, ids):
    return sorted(db.photos[photo_id].name for photo_id in ids)


def get_sequence_ids(db, sequence):
    return {photo.id for photo in db.photos.list_rows(sequence=sequence)}


def delete_poses(db, predicate):
    db.poses.delete_rows([photo.id for photo in db.photos.list_rows() if predicate(photo)])
    db.stages.save_record("depth", None)
    index.run(db)


def test_holdout_selects_every_nth_photo_from_third(street_db):
    cases = create_protocol(street_db, holdout=3).cases
    expected = [f"date{date}_000{rank}.jpg" for date in (0, 1) for rank in (2, 5)]
    assert [case.source for case in cases] == expected
    assert get_photo_names(street_db, cases[0].scope.excluded_ids) == expected
    assert [len(case.cameras) for case in cases] == [4] * 4


def test_holdout_stride_counts_unposed_photos(copy_street_db):
    db = copy_street_db(single_date=True)
    delete_poses(db, lambda photo: photo.rank in (0, 2))
    protocol = create_protocol(db, holdout=3)
    assert [case.source for case in protocol.cases] == ["date0_0005.jpg"]
    assert protocol.notes == ["1 of the 2 held-out photos have no pose."]


def test_holdout_respects_sequence_limit(street_db):
    all_cases = create_protocol(street_db, holdout=4).cases
    limited_cases = create_protocol(street_db, holdout=4, sequences=1).cases
    sources = {case.source for case in limited_cases}
    assert len(sources) == 2
    assert sources < {case.source for case in all_cases}
    excluded_photos = street_db.photos.get_rows(limited_cases[0].scope.excluded_ids).values()
    assert len({photo.sequence for photo in excluded_photos}) == 1


@pytest.mark.parametrize("values", [{"holdout": 4}, {"source": "photos"}])
def test_two_posed_photos_are_rejected(copy_street_db, values):
    db = copy_street_db(single_date=True)
    delete_poses(db, lambda photo: photo.rank > 1)
    with pytest.raises(InputError, match="three posed photos"):
        create_protocol(db, **values)


def test_clips_are_preferred_and_report_shortfall(street_db):
    protocol = create_protocol(street_db)
    assert protocol.name == "clips"
    assert "2 of the 30 test sequences" in protocol.notes[0]
    assert "17 frames of the 365" in protocol.notes[0]
    assert create_protocol(street_db, sequences=2, frames=17).notes == []


def test_each_clip_excludes_photos_of_its_date(copy_street_db):
    db = copy_street_db()
    last_info = list_clips(db)[-1]
    date1_time = db.photos.list_rows(sequence="date1")[0].time
    save_clip(db, replace(load_clip(db, last_info.id), info=replace(last_info, time=date1_time + 3 * 3600)))
    excluded_ids = [case.scope.excluded_ids for case in create_protocol(db).cases]
    assert excluded_ids == [get_sequence_ids(db, "date0"), get_sequence_ids(db, "date1")]


def test_clips_of_single_date_exclude_nothing_and_add_note(copy_street_db):
    protocol = create_protocol(copy_street_db(single_date=True))
    assert [case.scope.excluded_ids for case in protocol.cases] == [set(), set()]
    assert "only one date" in protocol.notes[0]


def test_interpolated_clips_are_not_ground_truth(copy_street_db):
    db = copy_street_db()
    for info in list_clips(db):
        save_clip(db, replace(load_clip(db, info.id), info=replace(info, trajectory_type=INTERPOLATED)))
    assert create_protocol(db).name == "other pass"
    with pytest.raises(InputError, match="no rendered clips"):
        create_protocol(db, source="clips")


def test_other_pass_excludes_entire_test_sequence(street_db):
    protocol = create_protocol(street_db, source="photos", length_m=12, frames=25)
    assert protocol.name == "other pass"
    assert {case.source[:5] for case in protocol.cases} == {"date0", "date1"}
    for case in protocol.cases:
        assert case.scope.excluded_ids == get_sequence_ids(street_db, case.source[:5])


def test_path_interpolates_photo_positions_smoothly(street_db):
    (case,) = create_protocol(street_db, source="photos", sequences=1, length_m=16, frames=61).cases
    poses = street_db.poses.get_rows(case.scope.excluded_ids).values()
    photo_positions = [case.scope.frame.create_camera(pose.geo, 2, 1, 360).position for pose in poses]
    for frame_index in case.scored_indices:
        assert np.linalg.norm(photo_positions - case.cameras[frame_index].position, axis=1).min() < 1e-3
    steps_m = np.diff(case.arc_lengths_m)
    assert len(case.cameras) == 61
    assert case.arc_lengths_m[-1] >= 16
    assert steps_m.max() < 1.2 * steps_m.min()


def test_short_path_at_low_fps_keeps_paper_speed(street_db):
    protocol = create_protocol(street_db, source="photos", sequences=2, length_m=22, fps=3)
    assert [len(case.cameras) for case in protocol.cases] == [10, 10]
    assert protocol.notes == ["14 of the 20 frames have a ground-truth photo."]


def test_oversized_sequence_is_rejected(street_db):
    with pytest.raises(InputError, match="Lower --frames"):
        create_protocol(street_db, source="photos", frames=10_000, length_m=5, size="832x480")


def test_same_pass_notes_easier_test(copy_street_db):
    protocol = create_protocol(copy_street_db(single_date=True), source="photos")
    assert protocol.name == "same pass"
    assert "easier than the paper's" in protocol.notes[0]
    assert len(protocol.cases[0].scored_indices) == 2


@pytest.mark.parametrize("seed", range(5))
def test_large_index_yields_disjoint_full_length_segments(street_db, monkeypatch, seed):
    monkeypatch.setattr(segment_sampling, "_MAX_FULL_SCAN_ENTRIES", 0)
    protocol = create_protocol(street_db, source="photos", length_m=7, sequences=2, seed=seed)
    assert protocol.name == "other pass"
    assert len({name for case in protocol.cases for name in case.source.split(" to ")}) == 4
    assert np.array([case.arc_lengths_m[-1] for case in protocol.cases]) == pytest.approx(8, abs=1)
