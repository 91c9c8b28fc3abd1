"""The scoring protocol behind the README's PSNR and SSIM."""

import importlib
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def score_frames(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("drive_quality").score_frames


def write_images(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index:06}.png")


@pytest.fixture
def drive(tmp_path):
    """Three black frames, of which the first is an input. The generated frames are in frames/."""
    targets = np.zeros((3, 16, 16, 3), np.uint8)
    write_images(tmp_path / "truth", targets)
    write_images(tmp_path / "photos", targets[:1])
    frames = targets + 1
    frames[0] = 255
    frames[1, :8] = 10
    write_images(tmp_path / "frames", frames)
    return tmp_path


def convert_mse_to_psnr(*mean_squared_errors):
    return pytest.approx([10 * math.log10(255**2 / error) for error in mean_squared_errors])


def test_input_frames_are_not_scored(score_frames, drive):
    scores = score_frames(drive, drive / "frames")
    assert scores.keys() == {"psnr", "ssim"}
    assert scores["psnr"] == convert_mse_to_psnr(50.5, 1)


def test_static_and_dynamic_regions_are_scored_separately(score_frames, drive):
    masks = np.zeros((3, 16, 16), np.uint8)
    masks[1, :8] = 255
    write_images(drive / "dynamic", masks)
    scores = score_frames(drive, drive / "frames")
    assert scores["static"] == convert_mse_to_psnr(1, 1)
    assert scores["dynamic"] == convert_mse_to_psnr(100)


def test_frame_count_mismatch_is_rejected(score_frames, drive):
    (drive / "frames" / "000002.png").unlink()
    with pytest.raises(SystemExit, match="generated 2 frames"):
        score_frames(drive, drive / "frames")
