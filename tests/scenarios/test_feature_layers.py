from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from stages.scenarios import LAYERS, Scene, layers
from stages.scenarios.water import WATER_LEVEL_M

ANIMATED_LAYERS = (
    *("calm_slope", "veins", "rough_height", "foam", "spray"),
    *("cloud", "drift", "flames", "streaks", "flakes"),
)


def create_scene(frame, time=1.0):
    return Scene.from_frames([frame], [time], (frame.camera.width, frame.camera.height))


def compute_named_layers(frame, time=1.0):
    return dict(zip(LAYERS, layers(create_scene(frame, time))[0].numpy(), strict=True))


def compute_world_points(frame):
    return frame.camera.unproject_distances(np.minimum(frame.distance, 1e4))


@pytest.mark.parametrize("size", [(64, 36), (45, 81), (16, 16)])
@pytest.mark.slow
def test_layers_are_bounded_for_any_camera_and_depth(render_street, size):
    rng = np.random.default_rng(1)
    all_angles = [(0, -90, 0), (0, 90, 0), *rng.uniform(-180, 180, (8, 3))]
    frames = [
        render_street(size, rng.uniform(0.1, 30), angles, origin=rng.normal(0, 5e3, 3))
        for angles in all_angles
    ]
    for distance in 0, 1e6, np.inf:
        frames.append(replace(frames[2], distance=np.full(size[::-1], distance, np.float32)))
    scene = Scene.from_frames(frames, rng.uniform(0, 3600, len(frames)), size)
    result = layers(scene)
    assert result.shape == (len(frames), len(LAYERS), *size[::-1])
    assert result.abs().max() <= 1
    assert torch.equal(result[:, :3], scene.rgb)


def test_layers_are_independent_of_batch_and_autocast(render_street):
    frames = [render_street(), render_street(camera_height=5, angles=(140, -20, 8))]
    with torch.autocast("cpu"):
        batched = layers(Scene.from_frames(frames, [1.0, 7.0], (256, 144)))
    separate = torch.cat([layers(create_scene(frames[0], 1.0)), layers(create_scene(frames[1], 7.0))])
    assert (batched - separate).abs().mean() < 1e-5


@pytest.mark.slow
def test_layers_never_synchronize_with_device(render_street, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It rejects the meta device.
    # Meta tensors have no data, so reading one, or combining it with a CPU tensor, raises.
    assert layers(create_scene(render_street()).to("meta")).is_meta


@pytest.mark.parametrize("camera_height", [1.4, 2.5, 6.0])
def test_water_covers_noisy_road_but_not_walls(render_street, camera_height):
    frame = render_street(camera_height=camera_height, angles=(10, -8, 4), road_noise_m=0.2)
    named_layers = compute_named_layers(frame)
    height = compute_world_points(frame)[..., 2]
    assert named_layers["calm_cover"][height < 0.2].min() > 0.99
    assert named_layers["calm_cover"][height > 0.9].max() < 0.01
    assert named_layers["rough_cover"][height < 0.2].mean() > 0.99
    assert named_layers["upward"][height < 0.2].mean() > 0.95


def test_water_follows_sloped_ground(render_street):
    flat = render_street()
    sloped = replace(flat, camera=render_street(angles=(0, 9, 0)).camera)
    difference = compute_named_layers(sloped)["calm_cover"] - compute_named_layers(flat)["calm_cover"]
    assert np.abs(difference).mean() < 0.005


@pytest.mark.parametrize("angles", [(0, 0, 0), (8, -6, 10)])
def test_reflection_matches_mirrored_camera(render_street, angles):
    heading, pitch, roll = angles
    frame = render_street(angles=angles, length_m=25)
    mirrored = render_street(
        camera_height=2 * WATER_LEVEL_M - 1.6, angles=(heading, -pitch, -roll), length_m=25
    )
    named_layers = compute_named_layers(frame)
    reflection = np.stack([named_layers[f"mirror_{channel}"] for channel in "rgb"], -1)
    source_pixels, _ = frame.camera.project_points(compute_world_points(mirrored)[::-1])
    mask = (named_layers["calm_cover"] > 0.99) & (abs(source_pixels - (128, 72)) < (128, 72)).all(-1)
    assert mask.mean() > 0.1
    assert (abs(reflection - mirrored.rgb[::-1] / 255).max(-1) < 0.1)[mask].mean() > 0.85


@pytest.mark.slow
def test_waves_exceed_horizon_and_are_occluded_by_near_pole(render_street):
    frame = render_street()
    frame.distance[:, 100:110] = 1.5
    frame.rgb[:, 100:110] = 30
    for time in range(8):
        cover = compute_named_layers(frame, time)["rough_cover"]
        assert cover[65, 115:140].min() > 0.99
        assert cover[:90, 102:108].max() < 0.01


def test_noisy_skyline_is_aligned_to_image_edge(render_street):
    frame = render_street()
    true_sky = np.isinf(frame.distance)
    noisy_sky = np.stack([np.roll(column, 3 * (x // 5 % 3 - 1)) for x, column in enumerate(true_sky.T)], 1)
    noisy_sky[:3] = true_sky[:3]
    noisy_sky[-3:] = False
    noisy_frame = replace(frame, distance=np.where(noisy_sky, np.inf, np.minimum(frame.distance, 60)))
    error = np.abs(compute_named_layers(noisy_frame)["sky"] - true_sky).sum()
    assert error < 0.25 * (noisy_sky != true_sky).sum()


def test_animated_layers_are_continuous_in_time(render_street):
    initial, after_2_ms, after_2_s = (
        compute_named_layers(render_street(), time) for time in (1.0, 1.002, 3.0)
    )
    for name in ANIMATED_LAYERS:
        short_change = np.abs(after_2_ms[name] - initial[name]).mean()
        assert short_change < 0.3 * np.abs(after_2_s[name] - initial[name]).mean(), name


@pytest.mark.parametrize(
    ("name", "height"),
    [("patches", 0), ("pools", 0), ("calm_slope", WATER_LEVEL_M), ("veins", WATER_LEVEL_M)],
)
def test_patterns_are_fixed_in_world_coordinates(render_street, name, height):
    origin = (4000, -3000, 0)
    points = np.mgrid[-2:2:30j, 7:11:30j, height:height:1j].reshape(3, -1).T + origin
    samples = []
    for heading, north_m in (0, 0), (12, 2):
        frame = render_street((416, 240), 3, (heading, -15, 0), north_m, origin)
        x, y = frame.camera.project_points(points)[0].astype(int).T
        samples.append(compute_named_layers(frame)[name][y, x])
    assert np.corrcoef(*samples)[0, 1] > 0.85


def test_layers_are_consistent_across_resolutions(render_street):
    results = (layers(create_scene(render_street(size))) for size in ((256, 144), (640, 360)))
    small, large = (F.adaptive_avg_pool2d(result, (9, 16))[0].numpy() for result in results)
    for name, small_layer, large_layer in zip(LAYERS, small, large, strict=True):
        assert np.abs(small_layer - large_layer).mean() < 0.03, name
