import numpy as np
import pytest

from stages.geometry.geodesy import LocalFrame
from stages.interpolate import InterpolateSettings
from stages.interpolate.clip_planning import plan_clips
from stages.store.spatial_index import make_entry_dtype


@pytest.mark.parametrize("seed", range(20))
def test_random_sequence_is_divided_into_valid_clips(seed):
    rng = np.random.default_rng(seed)
    frame = LocalFrame(-33.9, 179.999)
    east_m = rng.choice([0.0, 0.2, 2, 7, 19, 500], 40, p=[0.1, 0.1, 0.3, 0.3, 0.15, 0.05]).cumsum()
    entries = np.zeros(40, make_entry_dtype(2))
    entries["lat"], entries["lon"], _ = frame.to_geodetic(np.outer(east_m, [1, 0, 0])).T
    entries["step"] = range(40)
    entries["id"] = range(40)
    entries["heading"] = 90
    entries["hfov"] = 60
    entries["aspect"] = 3.0
    settings = InterpolateSettings(frames=int(rng.integers(6, 200)))
    # A photo with an aspect ratio of 3 fills the height of the frame only at a narrower field of view.
    expected_hfov = 2 * np.degrees(np.arctan(np.tan(np.pi / 6) * 416 / 240 / 3))
    specs = list(plan_clips(entries, settings))
    assert specs
    for spec in specs:
        assert spec.frame_count <= settings.frames
        assert (np.diff(spec.keyframe_indices) % 4 == 1).all()
        gaps_m = np.diff(east_m[list(map(int, spec.photo_ids))])
        assert gaps_m.min() >= 0.5
        assert gaps_m.max() < 100
        assert spec.hfov == pytest.approx(expected_hfov, abs=0.3)
