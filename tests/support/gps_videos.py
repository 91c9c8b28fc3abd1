"""A video whose frames can be told apart, and a GPX track for it."""

from datetime import UTC, datetime

import numpy as np

from stages.geometry.geodesy import LocalFrame
from tests.support.photos import SEOUL, make_image, to_unix_time
from tests.support.videos import encode_test_video

START_TIME = to_unix_time("2024-05-31T12:00:00Z")
FRAME_COUNT = 60
FPS = 10
LOCAL_FRAME = LocalFrame(*SEOUL)


def write_video(
    path, size=(96, 64), creation_time="2024-05-31T12:00:00Z", indices=range(FRAME_COUNT), **options
):
    """Write a video that shows `make_image(index, size)` for each of `indices`, and return `path`."""
    frames = [make_image(index, size) for index in indices]
    return encode_test_video(path, frames, FPS, creation_time=creation_time, **options)


def write_track(path, times_s=range(-2, 9), get_east_m=lambda time_s: 10.1 * time_s, frame=LOCAL_FRAME):
    """Write an eastward track with one segment for each of `times_s`, which count from START_TIME."""
    segments = ""
    for time_s in times_s:
        lat, lon, _ = frame.to_geodetic(np.array([get_east_m(time_s), 0.0, 0.0]))
        time = datetime.fromtimestamp(START_TIME + time_s, UTC).isoformat().replace("+00:00", "Z")
        point = f'<trkpt lat="{lat}" lon="{lon}"><ele>{time_s}</ele><time>{time}</time></trkpt>'
        segments += f"<trkseg>{point}</trkseg>"
    path.write_text(f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk/><trk>{segments}</trk></gpx>')
    return path
