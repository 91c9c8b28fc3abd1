"""An unavailable metric has a reason and no value."""

import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from stages import evaluate
from stages.errors import InputError
from stages.evaluate import EvaluateSettings
from stages.evaluate.metrics import dynamic_masks, networks
from stages.evaluate.metrics.registry import SAM3_MODEL_ID
from stages.evaluate.metrics.suite import create_metric_suite, load_metric_network
from stages.evaluate.protocols import choose_protocol
from stages.vision.pretrained import load_pretrained_model

pytestmark = pytest.mark.slow


class FakeSam3:
    """Both the processor and the model. It detects pedestrians in row 0 and vehicles in row 1."""

    @classmethod
    def from_pretrained(cls, name, local_files_only, output_loading_info=False, **_):
        return (cls(), {"missing_keys": []}) if output_loading_info else cls()

    def __call__(self, text, **_):
        return transformers.BatchFeature({"text": text})

    def post_process_instance_segmentation(self, outputs, threshold, target_sizes):
        masks = torch.zeros(1, *target_sizes[0])
        masks[0, ["pedestrian", "vehicle"].index(outputs["text"])] = 1
        return [{"masks": masks}]

    def eval(self):
        return self

    def to(self, device):
        return self


@pytest.fixture(scope="module")
def clip_cases(street_db):
    return choose_protocol(street_db, EvaluateSettings()).cases


def create_suite(cases, metrics, **values):
    return create_metric_suite(EvaluateSettings(metrics=metrics, **{"device": "cpu"} | values), cases)


def raise_download_error(*_, **__):
    raise OSError("no route to the weights")


def test_missing_packages_and_samples_make_metrics_unavailable(street_db, monkeypatch):
    for package in "lpips", "pyiqa":
        monkeypatch.setitem(sys.modules, package, None)
    report = evaluate.run(street_db, EvaluateSettings(metrics="mlpips,imaging,fid,fvd,fd_dinov2", frames=2))
    assert report.metrics.keys() - {"psnr_moving"} == {"psnr", "ssim", "psnr_static"}
    assert "pip install '.[metrics]'" in report.unavailable["mlpips"]
    assert "pip install '.[imaging]'" in report.unavailable["imaging"]
    assert all("too few samples" in report.unavailable[name] for name in ("fid", "fvd", "fd_dinov2"))


def test_download_error_is_reported_as_reason(clip_cases, monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", SimpleNamespace(LPIPS=raise_download_error))
    monkeypatch.setattr(dynamic_masks, "load_detr", raise_download_error)
    suite = create_suite([replace(case, has_dynamic_masks=False) for case in clip_cases], "mpsnr,mlpips")
    assert suite.metric_names == []
    assert suite.mask_source is None
    assert all("no route to the weights" in suite.unavailable[name] for name in ("mpsnr", "mlpips"))


def test_still_images_have_no_flicker_or_fvd(street_db):
    cases = choose_protocol(street_db, EvaluateSettings(holdout=4)).cases
    reasons = create_suite(cases, "flicker,fvd").unavailable
    assert "needs video" in reasons["flicker"]
    assert "needs true video" in reasons["fvd"]


def test_fvd_requires_valid_i3d_file(clip_cases, tmp_path):
    path = tmp_path / "i3d.pt"
    path.write_text("not a network")
    assert "i3d_torchscript.pt" in create_suite(clip_cases * 201, "fvd").unavailable["fvd"]
    assert "cannot be loaded" in create_suite(clip_cases * 201, "fvd", i3d=path).unavailable["fvd"]


def test_fvd_is_unavailable_without_torchscript_loader(clip_cases, tmp_path, monkeypatch):
    monkeypatch.delattr("torch.jit._serialization.load")
    reason = create_suite(clip_cases * 201, "fvd", i3d=tmp_path / "i3d.pt").unavailable["fvd"]
    assert "cannot import name 'load' from 'torch.jit._serialization'" in reason


def test_small_sample_count_adds_note(clip_cases, monkeypatch):
    monkeypatch.setattr(networks, "load_dinov2", Mock())
    assert "only 408 samples of 384 features" in create_suite(clip_cases * 12, "fd_dinov2").notes[0]
    assert create_suite(clip_cases * 120, "fd_dinov2").notes == []


def test_checkpoint_with_missing_weights_is_rejected(tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_attention_heads=1, num_hidden_layers=1)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    load_pretrained_model(transformers.Dinov2Model, str(tmp_path))
    with pytest.raises(OSError, match=r"lacks \d+ weights"):
        load_pretrained_model(transformers.Dinov2Model, str(tmp_path), num_hidden_layers=2)


def test_invalid_device_raises_input_error(clip_cases):
    with pytest.raises(InputError, match="abacus"):
        create_suite(clip_cases, "mlpips", device="abacus")


def test_sam3_is_used_only_if_requested(clip_cases, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: "config.json")
    for name in "Sam3Model", "Sam3Processor":
        monkeypatch.setitem(vars(sys.modules["transformers"]), name, FakeSam3)
    assert create_suite(clip_cases, "mpsnr").mask_source == "true masks"

    suite = create_suite(clip_cases, "mpsnr", use_sam3=True)
    static_mask = suite.remove_dynamic_objects(np.ones((3, 4), bool), np.zeros((3, 4, 3), np.uint8))
    assert suite.mask_source == SAM3_MODEL_ID
    assert static_mask.sum(axis=1).tolist() == [0, 0, 4]


def test_requested_sam3_has_no_fallback(clip_cases, monkeypatch):
    monkeypatch.setattr(dynamic_masks, "load_sam3", raise_download_error)
    suite = create_suite(clip_cases, "mpsnr", use_sam3=True)
    assert suite.mask_source is None
    assert SAM3_MODEL_ID in suite.unavailable["mpsnr"]


def test_worker_loads_network_once_or_reports_error(clip_cases, monkeypatch):
    load_musiq = Mock()
    monkeypatch.setattr(networks, "load_musiq", load_musiq)
    payload = pickle.dumps(create_suite(clip_cases, "imaging"))
    load_metric_network.cache_clear()  # A worker starts with an empty cache.
    assert pickle.loads(payload).get_network("imaging") is pickle.loads(payload).get_network("imaging")
    assert load_musiq.call_count == 2

    load_metric_network.cache_clear()
    load_musiq.side_effect = ImportError("No module named 'pyiqa'")
    with pytest.raises(InputError, match="A worker cannot load the network for imaging"):
        pickle.loads(payload).get_network("imaging")
