"""The demo, compared with the synthetic city from which its photos were rendered."""

import json
from pathlib import Path
from types import SimpleNamespace

import cv2
import imageio.v3 as iio
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from stages import check
from stages.geometry.geodesy import GeoPose
from stages.store.database import Database
from stages.synth import City
from swm_cli.commands.demo import CITY_SETTINGS
from tests.support.hints import parse_next_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(run_swm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "my demo"
    result = run_swm("demo", "--out", directory, "--json")
    report = json.loads(result.stdout)
    return SimpleNamespace(
        report=report,
        stderr=result.stderr,
        db=Database(directory / "city0/db"),
        ground_truth_db=Database(directory / "city0/truth"),
    )


@pytest.fixture(scope="module")
def middle_frame(demo):
    """The middle frame of the video, and the city as that camera sees it without a flood."""
    index = demo.report["frames"] // 2
    feature = json.loads(Path(demo.report["cameras"]).read_text())["features"][index]
    lon, lat, alt = feature["geometry"]["coordinates"]
    angles = feature["properties"]
    hfov = angles.pop("hfov")
    city = City(seed=0, length_m=CITY_SETTINGS["length_m"])
    camera = city.frame.create_camera(GeoPose(lat, lon, alt, **angles), *demo.report["size"], hfov)
    return SimpleNamespace(
        rgb=iio.imread(demo.report["out"], index=index), ground_truth=city.render(camera).rgb
    )


def compute_chroma(rgb):
    """Return red minus blue, blurred so that it tolerates the storm's lighting and small pose errors."""
    return cv2.GaussianBlur(rgb[..., 0].astype(float) - rgb[..., 2], (0, 0), 12)


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_video_covers_the_route(demo):
    report = demo.report
    assert report["length_m"] > 35
    assert len(report["photos"]) >= 6
    assert report["frames"] == pytest.approx(report["length_m"] / 6 * report["fps"], abs=2)
    assert sum(1 for _ in iio.imiter(report["out"])) == report["frames"]
    assert check.run(demo.db).damaged == []


def test_solved_poses_match_ground_truth(demo):
    frame = City(seed=0, length_m=CITY_SETTINGS["length_m"]).frame
    positions = []
    headings = []
    for db in demo.db, demo.ground_truth_db:
        poses = [db.poses[photo.id] for photo in sorted(db.photos.list_rows(), key=lambda photo: photo.name)]
        positions.append(np.array([frame.to_local(pose.lat, pose.lon) for pose in poses]))
        headings.append(np.array([pose.heading for pose in poses]))
    heading_errors = (headings[0] - headings[1] + 180) % 360 - 180
    # The noisy tags limit the absolute accuracy, but not the accuracy of the poses relative to each other.
    assert np.linalg.norm(positions[0] - positions[1], axis=1).max() < 1.5
    assert np.abs(heading_errors).max() < 3
    assert np.ptp(heading_errors) < 0.2
    np.testing.assert_allclose(pdist(positions[0]), pdist(positions[1]), rtol=0.03)


def test_facades_and_trees_match_the_city(middle_frame):
    assert middle_frame.rgb.shape == (480, 832, 3)
    actual = compute_chroma(middle_frame.rgb[:240])
    expected = compute_chroma(middle_frame.ground_truth[:240])
    assert compute_correlation(actual, expected) > 0.7
    assert compute_correlation(actual, expected[:, ::-1]) < 0.5


def test_water_replaces_the_road(middle_frame):
    road = middle_frame.ground_truth[-120:]
    water = middle_frame.rgb[-120:]
    road_red, _, road_blue = road.mean(axis=(0, 1))
    water_red, _, water_blue = water.mean(axis=(0, 1))
    assert water_blue > water_red + 15
    assert water_blue - water_red > road_blue - road_red + 10
    # On the left, the road is nearly uniform, and the water has dark waves and white foam.
    assert water[:, :500].mean(axis=-1).std() > 2 * road[:, :500].mean(axis=-1).std()


def test_hint_generates_another_scenario(run_swm, demo, tmp_path):
    # A low frame rate keeps the test short.
    result = run_swm(*parse_next_command(demo.stderr), "--fps", 1, "--json", cwd=tmp_path)
    report = json.loads(result.stdout)
    assert report["prompt"] == "snow"
    assert (tmp_path / report["out"]).is_file()
