from stages.store import posed_dataset
from stages.store.clips import INTERPOLATED, list_clip_ids, save_clip
from stages.store.deletion import apply_removals
from stages.store.removals import Removal, load_removals, save_removals
from stages.utils.serialization import read_json
from tests.support.stored_items import RGB, make_clip, make_depth_map, make_photo, make_pose

REMOVAL = Removal("ab12", "a.jpg", 37.5, 127.0, None, pixel_hash="ef", max_width=8, source_file_ids=["01"])


def test_removals_round_trip_under_stored_keys(db):
    save_removals(db, [REMOVAL])
    (row,) = read_json(db.get_path("removed.json"))["photos"]
    assert list(row) == ["id", "name", "lat", "lon", "heading", "pixel_digest", "max_width", "origins"]
    assert load_removals(db) == {"ab12": REMOVAL}


def test_removal_deletes_photo_and_interpolated_clips_and_makes_depth_stale(db):
    for id in "ab12", "cd34":
        posed_dataset.save_posed_view(db, id, RGB, make_depth_map())
        posed_dataset.save_posed_rows(db, [make_photo(id)], [make_pose(id, "exact")])
    posed_dataset.finish_posed_dataset(db, {})
    save_clip(db, make_clip("aa01", INTERPOLATED))
    save_clip(db, make_clip("aa02", "vehicle"))
    save_removals(db, [REMOVAL])
    assert apply_removals(db) == 1
    assert list_clip_ids(db) == ["aa02"]
    assert not list(db.root.rglob("ab12*"))
    assert list(db.photos.iter_columns("id")) == list(db.poses.iter_columns("id")) == [("cd34",)]
    assert db.stages.get_state("depth") == "stale"
