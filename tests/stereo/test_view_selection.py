import numpy as np
import pytest
from scipy.spatial import cKDTree

from stages.geometry.geodesy import to_earth_centered
from stages.stereo import StereoSettings
from stages.stereo.ego_sampling import create_ego_sampler
from stages.stereo.view_selection import ViewSelector, load_view_selector


@pytest.mark.slow
def test_sources_are_on_both_sides_and_exclude_stationary_photos(render_drive):
    drive = render_drive([2, 6, 10, 10.1, 10.2, 14, 18], 16, 16, 80)
    selector = load_view_selector(drive.db, StereoSettings(neighbours=2))
    assert sorted(selector.select_sources([3])[3]) == [1, 5]


def create_vehicle_selector(camera_yaws, course=0.0):
    """Return a selector of 7 photos per camera, 5 m apart along `course`. Photo i of camera c is 7 c + i."""
    along_m = np.tile(5.0 * np.arange(7), len(camera_yaws))
    direction = np.array([0, np.sin(np.radians(course)), np.cos(np.radians(course))])
    positions = to_earth_centered(0, 0) + along_m[:, None] * direction
    hashes = np.arange(len(along_m), dtype=np.uint64)
    return ViewSelector(
        settings=StereoSettings(),
        ids=hashes.astype(bytes),
        id_hashes=hashes,
        rig_hashes=hashes // 7,
        pose_hashes=hashes,
        headings=(course + np.repeat(camera_yaws, 7)) % 360,
        hfovs=np.full(len(hashes), 85.0),
        positions=positions,
        tree=cKDTree(positions),
        ego_sampler=create_ego_sampler(hashes, hashes // 7, positions),
    )


@pytest.mark.parametrize("course", [0, 100, 315])
@pytest.mark.parametrize("side", [-1, 1])
def test_side_camera_is_matched_with_sibling_that_faces_same_wall(course, side):
    sources = create_vehicle_selector([0, 58 * side, 90 * side], course).select_sources([3, 10, 17])
    assert set(sources[3]) == {1, 2, 4, 5}
    assert set(sources[10]) == {8, 9, 11, 18}, "the side camera sees this wall one photo later"
    assert {9, 16, 18} <= set(sources[17]), "the oblique camera saw this wall one photo earlier"


@pytest.mark.parametrize("camera_yaws", [[58], [58, 58]], ids=["one drive", "two drives"])
def test_single_camera_is_matched_with_nearest_photos_of_its_sequence(camera_yaws):
    assert set(create_vehicle_selector(camera_yaws).select_sources([3])[3]) == {1, 2, 4, 5}
