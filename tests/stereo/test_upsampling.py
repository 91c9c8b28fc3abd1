import numpy as np
import pytest

from stages.geometry.cameras import DepthMap
from stages.stereo.upsampling import quantize_depth
from stages.store.database import Database
from stages.store.depths import load_depth, save_depth


def test_quantization_has_bounded_error_and_few_distinct_values(tmp_path):
    db = Database.create(tmp_path)
    distance = np.append(np.geomspace(0.8, 500, 39_999), np.inf).astype(np.float32).reshape(200, 200)
    confidence = np.linspace(0, 1, 40_000, dtype=np.float32).reshape(200, 200)
    save_depth(db, "ramp", quantize_depth(DepthMap(distance, confidence, confidence > 0, np.zeros(4))), "")
    stored = load_depth(db, "ramp")
    assert np.allclose(stored.distance, distance, rtol=0.0016, atol=0)
    assert np.allclose(stored.confidence, confidence, rtol=0, atol=0.034)
    assert len(np.unique(stored.distance)) == pytest.approx(np.log(500 / 0.8) / 0.0028, abs=3)
    assert len(np.unique(stored.confidence)) == 17
