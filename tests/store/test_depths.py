import numpy as np
import pytest

from stages.errors import InputError
from stages.geometry.cameras import DepthMap
from stages.store.depths import load_depth, load_depth_fingerprint, save_depth
from stages.store.evaluation_caches import HoldoutDepthCache
from tests.support.stored_items import make_depth_map


def test_depth_round_trips_within_quantization_error_and_corruption_is_reported(db):
    distance = np.geomspace(0.1, 5000, 600, dtype=np.float32).reshape(20, 30)
    distance[0, 0] = np.inf
    depth = DepthMap(distance, np.ones_like(distance), distance > 3, np.array([0, -1, 0, 2.0]))
    save_depth(db, "ab12", depth, "inputs")
    np.testing.assert_allclose(load_depth(db, "ab12").distance, distance, rtol=2e-4)
    assert load_depth_fingerprint(db, "ab12") == "inputs"
    path = db.get_item_path("depth", "ab12")
    path.write_bytes(path.read_bytes()[:200])
    assert load_depth_fingerprint(db, "ab12") is None
    with pytest.raises(InputError, match=r"ab12\.npz is corrupt"):
        load_depth(db, "ab12")


def test_holdout_depth_is_valid_only_for_same_exclusion_and_source_depth(db):
    save_depth(db, "ab12", make_depth_map(), "first")
    cache = HoldoutDepthCache.open(db, ["cd34"])
    cache.save("ab12", make_depth_map())
    assert "ab12" in cache
    assert "ab12" not in HoldoutDepthCache.open(db, ["ef56"])
    save_depth(db, "ab12", make_depth_map(), "second")
    assert "ab12" not in cache
