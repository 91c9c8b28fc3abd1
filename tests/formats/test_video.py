import pickle
import struct
from datetime import datetime

import cv2
import numpy as np
import pytest
from PIL import Image

from stages.errors import InputError
from stages.formats.video import VideoReader, iter_video_frames
from tests.support.videos import encode_test_video

MAX_PIXELS = 10**6
FRAMES = [
    cv2.resize(np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8), (96, 64))
    for seed in range(40)
]


def assert_frames_close(actual, expected):
    actual = np.array(list(actual), float)
    assert actual.shape == np.shape(expected)
    assert np.abs(actual - expected).mean(axis=(1, 2, 3)).max() < 4


@pytest.mark.parametrize("name", ["길 1: 50%.mp4", "a.mkv"])
@pytest.mark.slow
def test_reader_decodes_requested_frames_at_uneven_times(tmp_path, name):
    timestamps = [*range(10), *range(30, 60)]
    path = encode_test_video(
        tmp_path / name, FRAMES, timestamps=timestamps, creation_time="2024-05-31T12:00:00Z"
    )
    reader = pickle.loads(pickle.dumps(VideoReader.open(path, MAX_PIXELS)))
    assert reader.frame_times_s == pytest.approx(np.array(timestamps) / 10)
    assert (reader.creation_time, reader.is_panorama) == (datetime(2024, 5, 31, 12), False)
    for indices in [0, 39], [11, 12, 25], *([index] for index in range(40)):
        assert_frames_close(reader.decode_frames(indices, 200), [FRAMES[index] for index in indices])
    assert_frames_close(reader.decode_frames([5], 48), [cv2.resize(FRAMES[5], (48, 32))])
    assert_frames_close(iter_video_frames(path), FRAMES)


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_trimmed_and_rotated_video_is_decoded_as_displayed(tmp_path, rotation, hflip):
    path = encode_test_video(
        tmp_path / "a.mov", FRAMES[:8], timestamps=range(-5, 3), rotation=rotation, hflip=hflip
    )
    reader = VideoReader.open(path, MAX_PIXELS)
    expected = [np.rot90(frame, rotation // 90)[:, :: -1 if hflip else 1] for frame in FRAMES[5:8]]
    assert_frames_close(reader.decode_frames(range(len(reader.frame_times_s)), 200), expected)


def test_every_frame_of_open_gop_is_decodable(tmp_path):
    path = encode_test_video(tmp_path / "a.mp4", FRAMES, x264_params="open-gop=1:bframes=3:b-adapt=0")
    reader = VideoReader.open(path, MAX_PIXELS)
    assert_frames_close((next(reader.decode_frames([index], 200)) for index in range(40)), FRAMES)


def test_anamorphic_video_gets_square_pixels(tmp_path):
    path = encode_test_video(tmp_path / "a.mp4", FRAMES[:1], pixel_aspect=2)
    assert_frames_close(iter_video_frames(path), [cv2.resize(FRAMES[0], (192, 64))])


def test_spherical_metadata_marks_panorama(tmp_path):
    data = bytearray(encode_test_video(tmp_path / "a.mp4", FRAMES[:2]).read_bytes())
    xml = (
        b"<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>"
        b"<GSpherical:StitchingSoftware>x</GSpherical:StitchingSoftware>"
        b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
    )
    box = (
        struct.pack(">I4s", 24 + len(xml), b"uuid") + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml
    )
    for parent in b"moov", b"trak":
        start = data.rindex(parent) - 4
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + len(box))
    data[start + size : start + size] = box
    (tmp_path / "a.mp4").write_bytes(data)
    assert VideoReader.open(tmp_path / "a.mp4", MAX_PIXELS).is_panorama


def test_lost_frame_is_an_error_and_later_keyframes_still_decode(tmp_path):
    data = bytearray(encode_test_video(tmp_path / "a.mp4", FRAMES).read_bytes())
    start = len(data) * 4 // 10
    data[start : start + len(data) // 10] = bytes(len(data) // 10)
    (tmp_path / "a.mp4").write_bytes(data)
    reader = VideoReader.open(tmp_path / "a.mp4", MAX_PIXELS)
    with pytest.raises(InputError, match="corrupt near frame"):
        list(reader.decode_frames(range(40), 200))
    assert_frames_close(reader.decode_frames([0, 38], 200), [FRAMES[0], FRAMES[38]])


def test_unreadable_video_is_rejected(tmp_path):
    path = encode_test_video(tmp_path / "a.mp4", FRAMES)
    (tmp_path / "truncated.mp4").write_bytes(path.read_bytes()[:5000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile 'a.mp4'\n")
    (tmp_path / "empty.mp4").touch()
    for name in "truncated.mp4", "playlist.mp4", "empty.mp4":
        with pytest.raises(InputError, match="not an MP4"):
            VideoReader.open(tmp_path / name, MAX_PIXELS)
        with pytest.raises(InputError, match="not an MP4"):
            list(iter_video_frames(tmp_path / name))
    with pytest.raises(InputError, match="No such file"):
        VideoReader.open(tmp_path / "missing.mp4", MAX_PIXELS)
    with pytest.raises(InputError, match="96x64, which exceeds"):
        VideoReader.open(path, 1000)


def test_png_directory_is_read_in_numeric_order(tmp_path):
    for index, frame in enumerate(FRAMES[:11]):
        Image.fromarray(frame).convert("RGBA").save(tmp_path / f"{index}.png")
    assert np.array_equal(list(iter_video_frames(tmp_path)), FRAMES[:11])
    (tmp_path / "3.png").write_bytes(b"text")
    with pytest.raises(InputError, match=r"3\.png"):
        list(iter_video_frames(tmp_path))
