from dataclasses import replace

import numpy as np
import pytest

from stages.scenarios import Scene


def test_scene_is_resized_without_interpolating_distances(render_street):
    frame = render_street(size=(320, 180))
    scene = Scene.from_frames([replace(frame, distance=frame.distance[::4, ::4])], [2.0], (160, 90))
    assert scene.rgb.shape == (1, 3, 90, 160)
    assert scene.focal.item() == pytest.approx(frame.camera.focal / 2)
    assert np.isin(scene.distance, frame.distance).all()


def test_scene_requires_one_time_per_frame(render_street):
    with pytest.raises(ValueError, match="expected 1, got 2"):
        Scene.from_frames([render_street()], [0.0, 1.0], (160, 90))
