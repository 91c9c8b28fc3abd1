import numpy as np
import pytest

from stages.store import clips
from tests.support.stored_items import make_clip


@pytest.mark.slow
def test_clip_is_opened_once_to_read_its_trajectory_type(db, monkeypatch):
    trajectory_types = {"aa01": "vehicle", "aa02": clips.INTERPOLATED}
    for id, trajectory_type in trajectory_types.items():
        clips.save_clip(db, make_clip(id, trajectory_type))
    with db.lock_for_writing():
        assert clips.load_trajectory_types(db) == trajectory_types
    opened_ids = []
    original_load = np.load
    monkeypatch.setattr(np, "load", lambda path: opened_ids.append(path.stem) or original_load(path))
    assert clips.load_trajectory_types(db) == trajectory_types
    assert not opened_ids
    assert [info.id for info in clips.list_clips(db, ["vehicle"])] == opened_ids == ["aa01"]
    clips.remove_clip(db, "aa01")
    assert list(clips.load_trajectory_types(db)) == ["aa02"]
