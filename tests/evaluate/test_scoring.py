"""Each metric responds correctly to a known distortion of a true video."""

import pickle
import sys
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from stages.evaluate import EvaluateSettings
from stages.evaluate.aggregation import aggregate_scores
from stages.evaluate.cases import FrameGeometry, GroundTruth
from stages.evaluate.clip_cases import create_clip_cases
from stages.evaluate.metrics.registry import FEATURE_DIMENSIONS
from stages.evaluate.metrics.suite import create_metric_suite
from stages.evaluate.scoring import CaseScorer
from stages.geometry.cameras import compute_rotation
from stages.geometry.panorama import look
from stages.store.clips import list_clips
from stages.synth import City

pytestmark = pytest.mark.slow

CAR_REGION = np.s_[80:120, 60:130]


@pytest.fixture(scope="module")
def case(street_db):
    (case,), _ = create_clip_cases(street_db, list_clips(street_db, ["vehicle"]), EvaluateSettings())
    return case


@pytest.fixture(scope="module")
def video(case):
    return [target.rgb for target in case.load_targets()]


@pytest.fixture(scope="module")
def score_video(case):
    return create_score_function(case, metrics="mpsnr,pose,flicker")


def create_score_function(case, targets=None, **values):
    suite = create_metric_suite(EvaluateSettings(device="cpu", **values), [case])
    assert not suite.unavailable
    scorer = CaseScorer(case, targets or case.load_targets(), suite)

    def score_frames(frames):
        row = aggregate_scores("", [scorer.score_frames(frames)], [0], 1)
        return {name: estimate.value for name, estimate in row.metrics.items()}

    return score_frames


def blur_frames(video, sigma):
    return [cv2.GaussianBlur(rgb, None, sigma) for rgb in video]


def shuffle_frames(video):
    return [video[index] for index in np.random.default_rng(0).permutation(len(video))]


def rotate_views(video, cameras, yaw):
    rotation = compute_rotation(0).T @ compute_rotation(yaw)
    pairs = zip(video, cameras, strict=True)
    return [look(rgb, camera, replace(camera, rotation=camera.rotation @ rotation)) for rgb, camera in pairs]


def draw_car(video):
    video = np.array(video)
    video[:, *CAR_REGION] = 200, 20, 20
    return list(video)


def test_true_video_has_perfect_scores(score_video, video):
    scores = score_video(video)
    assert [scores[name] for name in ("psnr", "mpsnr", "ssim", "posed")] == pytest.approx([100, 100, 1, 1])
    assert max(scores[name] for name in ("rot_err", "trans_err", "rotation_deg", "translation_m")) < 1e-3


def test_blur_lowers_psnr_and_ssim_but_preserves_poses(score_video, video):
    slight, heavy = (score_video(blur_frames(video, sigma)) for sigma in (0.7, 2))
    assert all(heavy[name] < 0.9 * slight[name] for name in ("psnr", "mpsnr", "ssim"))
    assert slight["rotation_deg"] < 0.2
    assert slight["translation_m"] < 0.1


def test_shuffling_increases_flicker_and_translation_error(score_video, video):
    scores = score_video(shuffle_frames(video))
    assert scores["flicker"] > 2 * score_video(video)["flicker"]
    assert scores["trans_err"] > 0.2
    assert scores["translation_m"] > 1


def test_alternating_exposure_increases_flicker(score_video, video):
    alternating = [cv2.add(rgb, (20 * (index % 2),) * 3) for index, rgb in enumerate(video)]
    assert score_video(alternating)["flicker"] > score_video(video)["flicker"] + 10


def test_rotation_error_equals_applied_yaw(score_video, case, video):
    rotated = rotate_views(video, case.cameras, 5)
    scores = score_video(rotated)
    assert scores["rotation_deg"] == pytest.approx(5, abs=0.2)
    assert scores["translation_m"] < 0.1
    # RotErr is relative to the first frame, so it shows only a rotation after that frame.
    assert score_video([video[0], *rotated[1:]])["rot_err"] == pytest.approx(5, abs=0.2)


def test_half_speed_affects_only_absolute_translation_error(score_video, case, video):
    scores = score_video([video[index // 2] for index in range(len(video))])
    assert scores["translation_m"] == pytest.approx(case.arc_lengths_m[::4].mean() / 2, rel=0.1)
    assert scores["trans_err"] < 0.05


def test_noise_frames_have_no_pose_errors(score_video, video):
    scores = score_video(list(np.random.default_rng(0).integers(0, 256, np.shape(video), np.uint8)))
    assert scores["posed"] == 0
    assert not {"rot_err", "trans_err", "rotation_deg", "translation_m"} & scores.keys()


# The tests cannot download the weights of these networks. The fakes have the same interfaces and respond to
# image gradients, so they test the code around each network.


def compute_mean_gradient(images):
    return torch.diff(images.float(), dim=-1).abs().mean((-2, -1))


class FakeInception(torch.nn.Module):
    def __init__(self, name, layers):
        super().__init__()

    def forward(self, images):
        assert images.dtype == torch.uint8
        return (compute_mean_gradient(images),)


class FakeLpips(torch.nn.Module):
    def __init__(self, net, spatial, verbose):
        super().__init__()

    def forward(self, predicted, target, normalize):
        return torch.nn.functional.avg_pool2d((predicted - target).abs().mean(1, keepdim=True), 15, 1, 7)


FAKE_I3D_SOURCE = """class I3d(Module):
  __parameters__ = []
  __buffers__ = []
  training : bool
  def forward(self: __torch__.I3d, x: Tensor, rescale: bool, resize: bool, return_features: bool) -> Tensor:
    assert return_features and not rescale and not resize and not self.training
    assert torch.size(x) == [1, 3, 16, 224, 224]
    assert -1.0 <= float(torch.min(x)) and float(torch.min(x)) < 0.0
    return torch.mean(torch.abs(torch.diff(x, 1, 2)), [2, 3, 4])
"""


def write_fake_i3d(path):
    """Write a TorchScript archive directly, because torch 2.16 has no `torch.jit.script`."""
    state = pickle.dumps({"training": True}, protocol=2)[2:-1]  # Without the PROTO and STOP opcodes.
    instance = pickle.GLOBAL + b"__torch__\nI3d\n" + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("i3d/version", "3\n")
        archive.writestr("i3d/constants.pkl", pickle.dumps((), protocol=2))
        archive.writestr("i3d/code/__torch__.py", FAKE_I3D_SOURCE)
        archive.writestr(
            "i3d/data.pkl", pickle.PROTO + b"\x02" + instance + state + pickle.BUILD + pickle.STOP
        )
    return path


@pytest.fixture
def fake_packages(monkeypatch):
    def predict_quality(images):
        return 100 * compute_mean_gradient(images).mean(1)

    modules = {
        "torch_fidelity.feature_extractor_inceptionv3": {"FeatureExtractorInceptionV3": FakeInception},
        "lpips": {"LPIPS": FakeLpips},
        "pyiqa": {"create_metric": lambda name, device: predict_quality},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))


@pytest.fixture
def no_sample_minimum(monkeypatch):
    for name in FEATURE_DIMENSIONS:
        monkeypatch.setitem(FEATURE_DIMENSIONS, name, 0)


def test_blur_worsens_fid_lpips_and_imaging_quality(fake_packages, no_sample_minimum, case, video):
    score_video = create_score_function(case, metrics="fid,mlpips,imaging")
    original = score_video(video)
    slight, heavy = (score_video(blur_frames(video, sigma)) for sigma in (0.7, 2))
    assert (original["fid"], original["mlpips"]) == pytest.approx((0, 0), abs=1e-6)
    assert 0 < slight["fid"] < heavy["fid"]
    assert 0 < slight["mlpips"] < heavy["mlpips"]
    assert 1 > original["imaging"] > slight["imaging"] > heavy["imaging"]


def test_shuffling_increases_fvd_but_not_fid(fake_packages, no_sample_minimum, case, video, tmp_path):
    score_video = create_score_function(case, metrics="fid,fvd", i3d=write_fake_i3d(tmp_path / "i3d.pt"))
    assert score_video(video)["fvd"] == 0
    shuffled_scores = score_video(shuffle_frames(video))
    assert shuffled_scores["fvd"] > 0.01
    assert shuffled_scores["fid"] == pytest.approx(0, abs=1e-6)


def test_masked_metrics_ignore_masked_car(fake_packages, case, video):
    def mask_car(target):
        dynamic_mask = target.geometry.dynamic_mask.copy()
        dynamic_mask[CAR_REGION] = True
        return GroundTruth(target.rgb, lambda: replace(target.geometry, dynamic_mask=dynamic_mask))

    masked_targets = list(map(mask_car, case.load_targets()))
    masked = create_score_function(case, masked_targets, metrics="mpsnr,mlpips")(draw_car(video))
    unmasked = create_score_function(case, metrics="mpsnr,mlpips")(draw_car(video))
    assert masked["psnr"] == unmasked["psnr"] < 25
    assert (masked["mpsnr"], masked["mlpips"]) == (100, 0)
    assert unmasked["mpsnr"] < 25
    assert unmasked["mlpips"] > 0.01


def test_blur_increases_dinov2_frechet_distance(no_sample_minimum, case, video):
    short_case = replace(case, cameras=case.cameras[:3], scored_indices=[0, 1, 2])
    score_video = create_score_function(short_case, case.load_targets()[:3], metrics="fd_dinov2")
    slight, heavy = (score_video(blur_frames(video[:3], sigma))["fd_dinov2"] for sigma in (0.7, 3))
    assert 0 < 2 * slight < heavy


def test_detr_masks_cars_in_generated_frame(case):
    city = City(seed=3, length_m=24)
    camera = city.camera(4, 416, 240, 60)
    empty = city.render(camera, date=0)
    with_traffic = city.render(camera, date=0, traffic=6)
    target = GroundTruth(empty.rgb, lambda: FrameGeometry(empty.distance, ~empty.moving, None))
    photo_case = replace(case, cameras=[camera], scored_indices=[0], has_dynamic_masks=False)
    frame = np.where(with_traffic.moving[..., None], with_traffic.rgb, empty.rgb)
    scores = create_score_function(photo_case, [target], metrics="mpsnr")([frame])
    assert scores["psnr"] + 10 < scores["mpsnr"]
