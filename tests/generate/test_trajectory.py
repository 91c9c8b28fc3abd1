"""The conversion of polylines and exact cameras to the cameras of a video."""

import numpy as np
import pytest
from pyproj import Geod

from stages.errors import InputError
from stages.formats.route_files import read_route, write_camera_path
from stages.formats.routes import Route
from stages.generate import GenerateSettings
from stages.generate.trajectory import plan_trajectory

WGS84 = Geod(ellps="WGS84")


def plan_route(town, waypoints, cameras=None, **settings):
    """Return the trajectory, and the positions of its cameras in the frame of `town`."""
    route = Route(np.array(town.to_lon_lat(waypoints))[:, ::-1], cameras and np.array(cameras, float))
    trajectory = plan_trajectory(town.build_index(), route, GenerateSettings(**settings))
    return trajectory, town.frame.to_local(*trajectory.frame.to_geodetic(trajectory.cameras.positions).T)


def test_polyline_is_sampled_at_speed_facing_forward_at_photo_height(town):
    town.add_sequence("hill", [(east, 0, 40 + east / 20) for east in range(0, 101, 10)])
    trajectory, positions = plan_route(town, [(10, 0), (90, 0)], speed=5, fps=10)
    assert len(positions) == 161
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1) == pytest.approx(0.5, abs=1e-3)
    assert positions[:, 2] == pytest.approx(40 + positions[:, 0] / 20, abs=0.01)
    assert np.abs(trajectory.cameras.angles - [90, 2.86, 0]).max() < 0.05
    assert trajectory.gaps == trajectory.cut == trajectory.off_path == []


@pytest.mark.parametrize("seed", range(3))
def test_noisy_polyline_snaps_to_one_lane_and_ignores_crossings(town, seed):
    town.add_street("a", stop=200)
    town.add_street("other lane", stop=200, east=-3.5, time=1e6)
    town.add_sequence("crossing", [(east, 100) for east in range(-50, 51, 5)])
    waypoints = np.column_stack([np.random.default_rng(seed).uniform(-3, 8, 9), np.linspace(5, 195, 9)])
    _, positions = plan_route(town, waypoints)
    assert np.ptp(positions[:, 0]) < 0.1
    assert (np.diff(positions[:, 1]) > 0).all()


def test_polyline_that_cuts_corner_follows_street_smoothly(town):
    town.add_street("north", stop=50)
    town.add_sequence("east", [(east, 50) for east in range(0, 51, 10)], time=60)
    trajectory, positions = plan_route(town, [(2, 5), (2, 36), (14, 48), (45, 48)])
    assert np.minimum(np.abs(positions[:, 0]), np.abs(positions[:, 1] - 50)).max() < 1.5
    heading = trajectory.cameras.angles[:, 0]
    assert heading[[0, -1]] == pytest.approx([0, 90], abs=0.5)
    assert np.abs(np.diff(heading)).max() < 2.5


def test_stationary_photos_do_not_distort_path(town):
    stationary_positions = np.random.default_rng(0).normal((0, 50), 0.05, (80, 2))
    town.add_sequence("a", [(0, 0), (0, 20), (0, 40), *stationary_positions, (0, 60), (0, 80)])
    trajectory, positions = plan_route(town, [(4, 5), (4, 75)])
    assert np.abs(positions[:, 0]).max() < 0.2
    assert np.abs(trajectory.cameras.angles[:, 0]).max() < 1


def test_polyline_beyond_snap_distance_stays_as_drawn(town):
    town.add_street("a")
    _, positions = plan_route(town, [(4, -10), (4, 110)], snap=0)
    assert positions[:, 0] == pytest.approx(4, abs=0.01)
    assert positions[[0, -1], 1] == pytest.approx([-10, 110], abs=0.26)
    trajectory, positions = plan_route(town, [(18, 10), (18, 90)])
    assert positions[:, 0] == pytest.approx(18, abs=0.01)
    assert trajectory.off_path == [(0, 80)]


def test_gaps_are_measured_along_route_and_overhanging_ends_are_cut(town):
    town.add_street("a")
    town.add_street("b", start=200, stop=300, time=60)
    trajectory, positions = plan_route(town, [(0, -8), (0, 400)])
    assert np.array(trajectory.gaps) == pytest.approx(np.array([(133, 183), (333, 408)]), abs=1.1)
    assert np.array(trajectory.cut) == pytest.approx(np.array([(0, 7), (309, 408)]), abs=1.1)
    assert positions[[0, -1], 1] == pytest.approx([0, 300], abs=0.26)


def test_default_view_fits_inside_photos(town):
    town.add_street("phone", hfov=60, heading=4, pitch=12)
    trajectory, _ = plan_route(town, [(0, 5), (0, 95)])
    camera = trajectory.cameras[0]
    corners = (
        camera.unproject_pixels(np.array([0, 832, 0, 832]), np.array([0, 0, 480, 480])) @ camera.rotation.T
    )
    photo_camera = town.frame.create_camera(town.db.poses.list_rows()[0].geo, 128, 96, 60)
    pixels = photo_camera.project_directions(corners @ photo_camera.rotation)
    assert camera.hfov > 45
    assert (pixels > -4).all()
    assert (pixels < [132, 100]).all()
    assert trajectory.unseen_fraction == 0
    assert plan_route(town, [(0, 95), (0, 5)])[0].unseen_fraction == 1
    assert plan_route(town, [(0, 95), (0, 5)], look=180)[0].unseen_fraction == 0


def test_exact_cameras_keep_their_values_and_get_defaults(town):
    town.add_street("a")
    cameras = [[7, 30, -10, 5, 55], [np.nan, 200, np.nan, np.nan, np.nan]]
    trajectory, positions = plan_route(town, [(4, 10), (-3, 11)], cameras)
    assert positions == pytest.approx(np.array([[4, 10, 7], [-3, 11, 2]]), abs=1e-3)
    assert trajectory.cameras.angles == pytest.approx(np.array([[30, -10, 5], [200, 0, 0]]), abs=1e-3)
    assert trajectory.cameras.hfov == pytest.approx([55, 80])


@pytest.mark.parametrize(
    ("waypoints", "cameras", "settings", "message"),
    [
        ([(300, -500), (300, 500)], None, {}, "nearest is 299 m away"),
        ([(0, 10)], [[90, 0, 0, 0, 60]], {}, "88 m away: its altitude is 2.0 m"),
        ([(0, 105), (0, 120)], None, {}, "nearest photo is 5 m away"),
        ([(0, 0), (0, 60_000)], None, {}, "limit is 50 km"),
        ([(0, 0), (0, 100)], None, {"speed": 1e-6}, "limit is 250,000"),
    ],
)
def test_errors_state_offending_value(town, waypoints, cameras, settings, message):
    town.add_street("a")
    with pytest.raises(InputError, match=message):
        plan_route(town, waypoints, cameras, **settings)


def test_swapped_coordinates_are_detected(create_town):
    town = create_town(55.7, 13.2)
    town.add_street("a")
    route = Route(np.array(town.to_lon_lat([(0, 0), (0, 100)])))
    with pytest.raises(InputError, match=r"km away.*swapped"):
        plan_trajectory(town.build_index(), route, GenerateSettings())


def test_route_crosses_antimeridian(create_town):
    town = create_town(-16.8, 180.0)
    town.add_sequence("a", [(east, 0) for east in range(-50, 51, 10)])
    trajectory, positions = plan_route(town, [(-40, 3), (40, 3)])
    assert trajectory.route_m == pytest.approx(80, abs=0.01)
    assert np.abs(positions[:, 1]).max() < 0.01


@pytest.mark.parametrize(
    ("settings", "east", "up", "step_m"),
    [
        ({"camera": "drive"}, 0, 2, 6),
        ({"camera": "walk", "side": -3}, -3, 1.6, 1.4),
        ({"camera": "free"}, 2, 4, 3),
        ({"camera": "walk", "height": 1, "speed": 2, "side": 1.5, "look": 90}, 1.5, 1, 2),
    ],
)
def test_cameras_have_requested_height_side_and_speed(town, settings, east, up, step_m):
    town.add_street("a", stop=40, with_pixels=True)
    _, positions = plan_route(town, [(2, 5), (2, 35)], fps=1, **settings)
    assert np.abs(positions[:, [0, 2]] - (east, up)).max() < 0.01
    assert np.diff(positions[:, 1]) == pytest.approx(step_m, abs=0.01)


@pytest.mark.parametrize("side", [-10, 3, 10])
def test_side_offset_rounds_corner_without_loop(town, side):
    northward = [(0, north) for north in range(0, 60, 5)]
    eastward = [(east, 60) for east in range(0, 61, 5)]
    town.add_sequence("corner", northward + eastward)
    trajectory, positions = plan_route(town, [(0, 5), (0, 60), (55, 60)], side=side)
    assert (positions[0, 0], positions[-1, 1]) == pytest.approx((side, 60 - side), abs=0.05)
    assert (np.diff(positions[:, :2].sum(axis=1)) > 0).all()
    assert np.abs(np.diff(trajectory.cameras.angles[:, 0])).max() < 3


def test_exact_cameras_warn_of_ignored_options(town, caplog):
    town.add_street("a")
    plan_route(town, [(0, 10)], [[2, 0, 0, 0, 60]], side=2, hfov=50)
    assert "no effect: --side." in caplog.text


def test_polyline_keeps_its_level_under_closer_viaduct(town):
    town.add_street("ground", stop=500)
    town.add_sequence("viaduct", [(4, north, 9) for north in range(100, 401, 5)], time=1e6)
    _, positions = plan_route(town, [(3.5, 10), (3.5, 490)])
    assert np.abs(positions[:, [0, 2]] - (0, 2)).max() < 0.01
    _, positions = plan_route(town, [(3.5, 110), (3.5, 390)])
    assert np.abs(positions[:, [0, 2]] - (4, 9)).max() < 0.01


def test_polyline_keeps_its_street_when_drawn_toward_parallel_street(town):
    town.add_street("main", stop=900)
    town.add_street("parallel", stop=900, east=13, time=1e6)
    _, positions = plan_route(town, [(0, 10), (0, 300), (9, 340), (9, 560), (0, 600), (0, 890)])
    assert np.abs(positions[:, 0]).max() < 0.01


def test_polyline_turns_into_street_with_altitude_offset(town):
    town.add_street("north", stop=100)
    town.add_sequence("east", [(east, 50, 12) for east in range(0, 51, 10)], time=1e6)
    _, positions = plan_route(town, [(1, 5), (1, 49), (30, 49)])
    assert positions[-1] == pytest.approx([30, 50, 12], abs=0.3)


@pytest.mark.parametrize("up", [-6, 9])
def test_polyline_and_exact_cameras_keep_their_level_at_overpass(town, up):
    town.add_street("a")
    town.add_sequence("overpass", [(east, 50, up) for east in range(-50, 51, 2)], time=1e6)
    waypoints = [(3, north) for north in range(20, 81)]
    for cameras in None, [[np.nan, 0, 0, 0, 60]] * len(waypoints):
        _, positions = plan_route(town, waypoints, cameras)
        assert positions[:, 2] == pytest.approx(2, abs=0.01)


@pytest.mark.slow
def test_cameras_of_long_route_are_accurate_at_its_ends(create_town, tmp_path):
    """Two sloping streets with pinhole photos lie on one geodesic, 20 km to either side of its midpoint."""
    town = create_town(78.2, 180.0)
    distances_m = np.arange(19_800, 20_001, 10)
    for name, eastings in ("west", -distances_m[::-1]), ("east", distances_m):
        start, end = (WGS84.fwd(180.0, 78.2, 90, east)[:2] for east in eastings[10:12])
        positions = [(east, 0, 30 + east / 1000) for east in eastings]
        town.add_sequence(name, positions, hfov=60, heading=WGS84.inv(*start, *end)[0])
    trajectory, _ = plan_route(town, [(-19_990, 3), (19_990, 3)], speed=10, fps=1)
    end_cameras = trajectory.cameras[:15] + trajectory.cameras[-15:]
    write_camera_path(tmp_path / "ends.geojson", trajectory.frame, end_cameras)

    written_route = read_route(tmp_path / "ends.geojson")
    lat, lon = written_route.points.T
    alt, heading, pitch, roll, _ = written_route.cameras.T
    east, north, _ = town.frame.to_local(lat, lon).T
    assert np.abs(north).max() < 0.01
    assert alt == pytest.approx(30 + east / 1000, abs=0.01)
    course, _, steps_m = WGS84.inv(lon[:-1], lat[:-1], lon[1:], lat[1:])
    heading_errors = np.abs((heading[:-1] - course + 180) % 360 - 180)
    assert np.delete(steps_m, 14) == pytest.approx(10, abs=0.001)
    assert np.delete(heading_errors, 14).max() < 0.01
    assert np.abs(pitch).max() < 0.1
    assert not roll.any()
    short_trajectory = plan_trajectory(town.db, Route(written_route.points[-15:]), GenerateSettings())
    assert trajectory.cameras.hfov[0] == pytest.approx(short_trajectory.cameras.hfov[0], abs=0.11)
