from datetime import UTC, datetime

import numpy as np

from stages.formats.gpx_kml import read_gpx_track

START = datetime(2024, 5, 31, 12, tzinfo=UTC).timestamp()


def test_track_is_sorted_interpolated_and_has_gaps_only_while_moving(tmp_path):
    points = [(10, 1, -179.999), (0, 1, 179.999), (5, 0, 0), (30, 1, -179.999), (50, 1.01, -179.999)]
    elements = "".join(
        f'<trkpt lat="{lat}" lon="{lon}"><time>2024-05-31T12:00:{second:02}Z</time></trkpt>'
        for second, lat, lon in points
    )
    (tmp_path / "a.gpx").write_text(f"<gpx><trk><trkseg>{elements}</trkseg></trk></gpx>")
    track = read_gpx_track(tmp_path / "a.gpx")
    assert (track.times - START).tolist() == [0, 10, 30, 50]
    np.testing.assert_allclose(track.interpolate_locations(START + np.array([2.5])), [[1, 179.9995, np.nan]])
    is_covered = track.is_covered(START + np.array([-1, 5, 20, 40, 51]), max_gap_s=15)
    assert is_covered.tolist() == [False, True, True, False, False]
