"""Monocular depth: the geometry with an exact mock predictor, and loading with a tiny random model."""

from dataclasses import replace

import numpy as np
import pytest

from stages import depth as depth_stage
from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.stereo import StereoSettings, densify
from stages.stereo.monocular import load_depth_predictor, predict_metric_distance
from stages.store.depths import load_depth


def render_ellipsoid(camera):
    """Return the distances from inside an ellipsoid, an image that encodes them, and some of its points."""
    rays = camera.compute_rays()
    distance = 1 / np.linalg.norm(rays / (6, 4, 12), axis=-1)
    rgb = np.rint(distance * 20).astype(np.uint8)[..., None].repeat(3, -1)
    return distance, rgb, (rays * distance[..., None])[::5, ::5].reshape(-1, 3)


def make_mock_predictor(hfov, scales):
    """Return a predictor that decodes the images of `render_ellipsoid`, each with the next of `scales`."""

    def predict_depth(rgb):
        rays = Camera(np.eye(3), np.zeros(3), rgb.shape[1], rgb.shape[0], hfov).compute_rays()
        return rgb[..., 0] * rays[..., 2] * np.float32(next(scales) / 20)

    return predict_depth


def save_tiny_model(directory, depth_type, seed=0):
    import torch
    from transformers import (
        DepthAnythingConfig,
        DepthAnythingForDepthEstimation,
        Dinov2Config,
        DPTImageProcessorPil,
    )

    torch.manual_seed(seed)
    backbone = Dinov2Config(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2],
        reshape_hidden_states=False,
    )
    config = DepthAnythingConfig(
        backbone_config=backbone,
        neck_hidden_sizes=[4, 4],
        reassemble_factors=[2, 1],
        depth_estimation_type=depth_type,
        max_depth=400,
        reassemble_hidden_size=8,
        fusion_hidden_size=8,
        head_hidden_size=4,
    )
    DepthAnythingForDepthEstimation(config).save_pretrained(directory)
    processor = DPTImageProcessorPil(
        size={"height": 56, "width": 56}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    processor.save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize(("intrinsics", "view_hfov"), [((96, 64, 80), 80), ((384, 192, 360), 100)])
def test_each_view_is_scaled_to_points_despite_outliers(intrinsics, view_hfov):
    camera = Camera(np.eye(3)[[1, 2, 0]], np.ones(3), *intrinsics)
    expected, rgb, points = render_ellipsoid(camera)
    points[::4] *= 3
    predictor = make_mock_predictor(view_hfov, iter(np.random.default_rng(0).uniform(0.3, 3, 20)))
    assert predict_metric_distance(predictor, camera, rgb, points) == pytest.approx(expected, rel=0.03)


def test_scale_comes_from_first_sufficient_point_set_or_model():
    camera = Camera(np.eye(3), np.zeros(3), 96, 64, 80)
    expected, rgb, points = render_ellipsoid(camera)
    for point_sets, scale in ([points, 3 * points], 1), ([points[:3], 3 * points], 3), ([points[:0]], 2):
        distance = predict_metric_distance(make_mock_predictor(80, iter([2])), camera, rgb, *point_sets)
        assert distance == pytest.approx(scale * expected, rel=0.02)


@pytest.mark.slow
def test_model_directory_produces_metric_depth(db, dashcam, tmp_path):
    settings = StereoSettings(model=save_tiny_model(tmp_path / "model", "metric"), photo_pixels=24_000)
    report = densify(db, settings)
    assert (report.method, report.made) == (settings.model, 5)
    depth = load_depth(db, dashcam.ids[2])
    frame = dashcam.frames[dashcam.ids[2]]
    assert 5 < np.median(depth.distance[np.isfinite(depth.distance)]) < 30  # The model predicts 200.
    assert np.isinf(depth.distance).mean() == pytest.approx(np.isinf(frame.distance).mean(), abs=0.02)
    assert depth.ground[3] == pytest.approx(frame.ground[3], rel=0.1)
    assert densify(db, settings).made == 0
    assert densify(db, settings.model_copy(update={"model": None})) == replace(report, method="stereo")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["directory", "hub"])
def test_depth_maps_are_keyed_by_weights_not_name(db, tmp_path, monkeypatch, source):
    repository = tmp_path / "hub" / "models--swm-test--depth"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def install_model(seed):
        if source == "directory":
            return save_tiny_model(tmp_path / "model", "metric", seed)
        commit = str(seed) * 40
        save_tiny_model(repository / "snapshots" / commit, "metric", seed)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        return "swm-test/depth"

    db.poses.write_rows(replace(pose, method="exact") for pose in db.poses.list_rows())
    db.stages.save_record("ingest", {})
    settings = depth_stage.DepthSettings(stereo=StereoSettings(model=install_model(0), photo_pixels=4096))
    assert depth_stage.run(db, settings).depth.made == 5
    first_predictor = load_depth_predictor(settings.stereo.model)
    first_version = db.stages.compute_version()
    with monkeypatch.context() as patch:
        patch.setattr(
            "stages.store.weights.hash_file_content", lambda path: pytest.fail(f"{path} was read again")
        )
        assert depth_stage.run(db, settings).depth.made == 0
    install_model(0)
    assert depth_stage.run(db, settings).depth.made == 0
    install_model(1)
    assert depth_stage.run(db, settings).depth.made == 5
    assert db.stages.compute_version() != first_version
    assert load_depth_predictor(settings.stereo.model) is not first_predictor


@pytest.mark.slow
def test_relative_and_invalid_models_are_rejected(tmp_path):
    with pytest.raises(InputError, match="relative depth"):
        load_depth_predictor(save_tiny_model(tmp_path / "relative", "relative"))
    with pytest.raises(InputError, match="Cannot load the depth model"):
        load_depth_predictor(str(tmp_path))
