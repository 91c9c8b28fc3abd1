import re
import shutil

import numpy as np
import pytest

from stages.errors import InputError
from stages.formats.video import VideoReader
from stages.geometry.geodesy import LocalFrame
from stages.store.images import load_photo
from tests.support.gps_videos import FPS, FRAME_COUNT, LOCAL_FRAME, START_TIME, write_track, write_video
from tests.support.ingestion import ingest_unblurred
from tests.support.photos import compute_mean_error, make_image, write_photo


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = write_video(tmp_path_factory.mktemp("video") / "길 1: 50%.MP4")
    write_track(path.with_suffix(".gpx"))
    return path


@pytest.fixture
def track(video):
    return video.with_suffix(".gpx")


def list_frame_indices(db):
    return sorted(int(photo.name[-10:-4]) for photo in db.photos.list_rows())


def test_frames_are_located_on_track_by_time(video, db, monkeypatch):
    report = ingest_unblurred(db, video, facing=-90, hfov=80)
    assert (list_frame_indices(db), report.sequences) == (list(range(0, FRAME_COUNT, 3)), 1)
    for index, photo in zip(list_frame_indices(db), db.photos.list_rows(), strict=True):
        assert compute_mean_error(load_photo(db, photo.id), make_image(index)) < 4
        position = LOCAL_FRAME.to_local(photo.lat, photo.lon, photo.alt)
        assert position == pytest.approx([1.01 * index, 0, index / FPS], abs=0.01)
        assert (photo.time, photo.hfov) == (START_TIME + index / FPS, 80)
        assert (photo.heading + 180) % 360 == pytest.approx(180, abs=0.1)
    monkeypatch.setattr(VideoReader, "decode_frames", lambda *_: pytest.fail("a rerun must not decode"))
    assert ingest_unblurred(db, video, facing=-90, hfov=80).unchanged == 20


@pytest.mark.parametrize(
    ("clock_settings", "first_time_s", "frame_step"),
    [
        ({"start": "2024-05-31T21:00:01+09:00"}, 1, 6),
        ({"start": "2024-05-31 07:00:01", "zone": "-05:00"}, 1, 6),
        ({"zone": "+01:00", "offset_s": 3598.5}, -1.5, 6),
        ({"rate": 0.5}, 0, 12),
    ],
)
def test_start_zone_offset_and_rate(clock_settings, first_time_s, frame_step, video, db):
    ingest_unblurred(db, video, spacing_m=6, **clock_settings)
    assert list_frame_indices(db) == list(range(0, FRAME_COUNT, frame_step))
    times_s = [photo.time - START_TIME for photo in db.photos.list_rows()[:2]]
    assert times_s == pytest.approx([first_time_s, first_time_s + 0.6])


def test_corrected_clock_replaces_only_frames_of_that_video(video, db, tmp_path):
    ingest_unblurred(db, write_photo(tmp_path / "000099.jpg"), video, spacing_m=20, offset_s=-3)
    assert list_frame_indices(db) == [10, 30, 50, 99]
    ingest_unblurred(db, video)
    assert list_frame_indices(db) == [10, 30, 50, 99]
    ingest_unblurred(db, video, spacing_m=30, offset_s=0)
    assert list_frame_indices(db) == [0, 30, 99]
    assert {photo.time for photo in db.photos.list_rows()} == {START_TIME, START_TIME + 3, None}
    assert len(list(db.root.glob("photos/*/*"))) == 3


def test_video_is_identified_by_content_not_path(video, track, db, tmp_path):
    path = shutil.copy(video, tmp_path / "GOPR0001.MP4")
    ingest_unblurred(db, path, gpx=track, spacing_m=20)
    later_track = write_track(
        tmp_path / "later.gpx", range(3598, 3609), lambda time_s: 10.1 * (time_s - 3600)
    )
    write_video(path, size=(80, 64), creation_time="2024-05-31T13:00:00Z")
    assert ingest_unblurred(db, path, gpx=later_track, spacing_m=20).photos == 6
    assert ingest_unblurred(db, video, gpx=track, spacing_m=30).photos == 5


def test_edited_video_replaces_every_frame_of_original(video, track, db, tmp_path):
    path = shutil.copy(video, tmp_path / "ride.mp4")
    ingest_unblurred(db, path, gpx=track, spacing_m=20)
    ingest_unblurred(db, write_video(path, size=(80, 64)), gpx=track, spacing_m=30)
    assert [photo.width for photo in db.photos.list_rows()] == [80, 80]
    assert len(list(db.root.glob("photos/*/*"))) == 2


def test_edited_video_inherits_clock_settings_of_original(video, track, db, tmp_path):
    path = shutil.copy(video, tmp_path / "ride.mp4")
    ingest_unblurred(db, path, gpx=track, spacing_m=20, offset_s=-3)
    ingest_unblurred(db, write_video(path, size=(80, 64)), gpx=track)
    assert list_frame_indices(db) == [10, 30, 50]
    assert {photo.width for photo in db.photos.list_rows()} == {80}


def test_hfov_makes_two_to_one_video_perspective(track, db, tmp_path):
    ingest_unblurred(db, write_video(tmp_path / "wide.mp4", size=(128, 64)), gpx=track, hfov=70, spacing_m=30)
    assert {(photo.projection, photo.hfov) for photo in db.photos.list_rows()} == {("perspective", 70)}


def test_clock_mismatch_suggests_working_offset(video, db):
    message = r"21:00:00 UTC to .* 21:00:05 UTC.*11:59:58 UTC to .* 12:00:08"
    with pytest.raises(InputError, match=message) as error:
        ingest_unblurred(db, video, start="2024-05-31 21:00")
    start_offset_s, zone_offset_s = map(float, re.findall(r"--offset (-\d+)", str(error.value)))
    assert (start_offset_s, zone_offset_s) == (-32402, -32400)
    assert (
        ingest_unblurred(db, video, start="2024-05-31 21:00", offset_s=zone_offset_s, spacing_m=20).added == 3
    )


def test_no_frame_is_sampled_in_gap_or_while_stationary(video, db, tmp_path):
    def get_east_m(time_s):
        return 10.1 * time_s if time_s < 40 else 404 + time_s % 2

    track = write_track(tmp_path / "t.gpx", [0, 5, 10, 35, *range(40, 56)], get_east_m)
    report = ingest_unblurred(db, video, gpx=track, rate=10, spacing_m=10)
    assert list_frame_indices(db) == [*range(11), *range(36, 41)]
    assert [re.findall(r"[\d.]+", skip.reason) for skip in report.skipped] == [["1.1", "3.5"], ["5.6", "5.9"]]


def test_track_can_cross_antimeridian(video, db, tmp_path):
    track = write_track(tmp_path / "t.gpx", frame=LocalFrame(-16.8, 179.9998))
    ingest_unblurred(db, video, gpx=track, spacing_m=8)
    assert list_frame_indices(db) == list(range(0, FRAME_COUNT, 8))
    assert [photo.lon > 0 for photo in db.photos.list_rows()] == [True] * 3 + [False] * 5


def test_trimmed_and_rotated_video_is_read_as_displayed(track, db, tmp_path):
    path = write_video(tmp_path / "trimmed.mov", timestamps=range(-5, FRAME_COUNT - 5), rotation=90)
    ingest_unblurred(db, path, gpx=track, start="2024-05-31 12:00", spacing_m=20)
    for index, photo in zip([5, 25, 45], db.photos.list_rows(), strict=True):
        assert compute_mean_error(load_photo(db, photo.id), np.rot90(make_image(index))) < 4


def test_panoramic_video_with_variable_frame_rate(track, db, tmp_path):
    indices = [*range(10), *range(30, FRAME_COUNT)]
    path = write_video(tmp_path / "panorama.mkv", size=(128, 64), indices=indices, timestamps=indices)
    ingest_unblurred(db, path, gpx=track, spacing_m=15, max_panorama_width=64)
    for index, photo in zip([0, 30, 45], db.photos.list_rows(), strict=True):
        assert (photo.projection, photo.hfov, photo.time) == (
            "equirectangular",
            360,
            START_TIME + index / FPS,
        )
        assert compute_mean_error(load_photo(db, photo.id), make_image(index, (64, 32))) < 5


def test_corruption_never_shifts_frames(video, track, db, tmp_path):
    data = np.frombuffer(video.read_bytes(), np.uint8).copy()
    data[len(data) // 2 : len(data) * 6 // 10] = 0
    (tmp_path / "corrupt.mp4").write_bytes(data)
    report = ingest_unblurred(db, tmp_path / "corrupt.mp4", gpx=track, spacing_m=1)
    assert report.added >= 16 and "corrupt near" in report.skipped[0].reason
    for photo in db.photos.list_rows():
        assert compute_mean_error(load_photo(db, photo.id), make_image(int(photo.name[-10:-4]))) < 4


def test_frames_are_blurred_by_default(video, ingest_source, detector_inputs):
    assert ingest_source(video, spacing_m=20).added == len(detector_inputs) == 3


def test_invalid_input_is_named_in_error(video, track, db, tmp_path):
    (tmp_path / "plan.gpx").write_text(re.sub("<time>.*?</time>", "", track.read_text()))
    (tmp_path / "truncated.mp4").write_bytes(video.read_bytes()[:5000])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile 'undated.mp4'\n")
    undated = write_video(tmp_path / "undated.mp4", creation_time=None)
    for source, settings, message in [
        (undated, {}, "put undated.gpx next to it"),
        (undated, {"gpx": track}, "Pass --start"),
        (video, {"gpx": tmp_path / "plan.gpx"}, "no track points with times"),
        (video, {"gpx": tmp_path / "truncated.mp4"}, "not a valid GPX"),
        (video, {"gpx": tmp_path / "none.gpx"}, "No such file"),
        (video, {"zone": "KST"}, "zone"),
        (video, {"start": "soon"}, "not a date and time"),
        (tmp_path / "truncated.mp4", {"gpx": track}, "corrupt or truncated"),
        (tmp_path / "list.mp4", {"gpx": track}, "not an MP4"),
        (tmp_path, {"gpx": track}, "a video"),
    ]:
        with pytest.raises(InputError, match=message):
            ingest_unblurred(db, source, **settings)
