"""Written frames, compared with what other decoders read from the files."""

import os
import subprocess
import sys

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from stages.formats.frame_files import is_recorded_frame
from stages.formats.video import iter_video_frames
from stages.formats.video_writer import encode_preview_mp4, write_animated_webp, write_mp4, write_pngs

COLORS = np.array([[230, 20, 20], [20, 200, 40], [30, 40, 220], [128, 128, 128]], np.uint8)


def make_solid_frames(width, height):
    return [np.tile(color, (height, width, 1)) for color in COLORS]


@pytest.mark.parametrize("shape", [(2, 2), (37, 50)])
def test_png_is_lossless(tmp_path, shape):
    frames = np.random.default_rng(0).integers(0, 256, (2, *shape, 4), np.uint8)[..., :3]
    write_pngs(tmp_path, frames)
    for frame, path in zip(frames, sorted(tmp_path.iterdir()), strict=True):
        Image.open(path).verify()
        assert np.array_equal(Image.open(path), frame)
        assert np.array_equal(cv2.imread(str(path))[..., ::-1], frame)
        assert is_recorded_frame(path, camera_count=0)


def test_mp4_preserves_positions_of_colors(tmp_path):
    colors = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255] * 3, [200, 120, 40]]])
    frame = colors.astype(np.uint8).repeat(16, axis=0).repeat(18, axis=1)
    write_mp4(tmp_path / "a.mp4", [frame], (54, 32), 24)
    (decoded,) = iter_video_frames(tmp_path / "a.mp4")
    assert np.abs(decoded[8::16, 9::18] - colors).max() <= 4


@pytest.mark.parametrize("name", ["a.mp4", "b: 100%d.tmp", os.fsdecode(b"\xff.mp4")])
def test_mp4_preserves_colors_and_frame_rate(tmp_path, name):
    path = tmp_path / name
    write_mp4(path, iter(make_solid_frames(32, 32)), (32, 32), 29.97)
    assert np.abs(np.array([frame[0, 0] for frame in iter_video_frames(path)], int) - COLORS).max() <= 3
    with path.open("rb") as file, av.open(file, "r") as container:
        assert float(container.streams.video[0].average_rate) == 29.97
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize("size", [(2, 2), (6, 250), (34, 18)])
def test_mp4_accepts_any_even_size(tmp_path, size):
    write_mp4(tmp_path / "a.mp4", make_solid_frames(*size), size, 24)
    assert [frame.shape[1::-1] for frame in iter_video_frames(tmp_path / "a.mp4")] == [size] * 4


def test_encoder_failure_is_reported(tmp_path):
    with pytest.raises(OSError, match="Cannot write the video"):
        write_mp4(tmp_path / "absent" / "a.mp4", [np.zeros((256, 256, 3), np.uint8)] * 40, (256, 256), 24)


@pytest.mark.slow
def test_partial_write_is_reported(tmp_path):
    code = """
import resource, sys
from pathlib import Path
import av, numpy as np
from stages.formats.video_writer import write_mp4

path = Path(sys.argv[1])
frames = np.random.default_rng(0).integers(0, 256, (30, 128, 128, 3), np.uint8)
write_mp4(path, frames, (128, 128), 24)
size = path.stat().st_size
for limit in size - 1, size - 500, size // 2, 0:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        write_mp4(path, frames, (128, 128), 24)
    except OSError as error:
        print(error)
"""
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "a.mp4"], capture_output=True, text=True)
    assert result.stdout.count("Cannot write the video") == 4, result.stderr


def test_preview_is_downscaled_to_even_size(tmp_path):
    (tmp_path / "a.mp4").write_bytes(encode_preview_mp4(make_solid_frames(201, 99), 24, max_side=64))
    frames = np.array(list(iter_video_frames(tmp_path / "a.mp4")), int)
    assert frames.shape == (4, 30, 64, 3)
    assert np.abs(frames[:, 0, 0] - COLORS).max() <= 6


def test_webp_contains_all_frames(tmp_path):
    write_animated_webp(tmp_path / "a.tmp", make_solid_frames(16, 16), 24)
    with Image.open(tmp_path / "a.tmp") as image:
        assert (image.format, image.n_frames) == ("WEBP", 4)
