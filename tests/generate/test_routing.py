"""Routes between two locations along the photographed streets."""

import json

import numpy as np
import pytest

from stages.errors import InputError
from stages.generate import GenerateSettings, Trip, routing, street_graph
from stages.generate.routing import find_route
from stages.generate.trajectory import plan_trajectory
from stages.store.spatial_index import SpatialIndex


def make_trip(town, start, end):
    return Trip(*((lat, lon) for lon, lat in town.to_lon_lat([start, end])))


def plan_trip(town, start, end):
    """Return the positions of the cameras in the frame of `town`."""
    trajectory = plan_trajectory(town.build_index(), make_trip(town, start, end), GenerateSettings())
    return town.frame.to_local(*trajectory.frame.to_geodetic(trajectory.cameras.positions).T)


def compute_length(positions):
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()


def add_eastward_street(town, name, north, start=-20, stop=120, step=10, up=2, **options):
    town.add_sequence(name, [(east, north, up) for east in range(start, stop + 1, step)], **options)


def add_maze(town, seed):
    """Add a grid of 80 m blocks in which a quarter of the streets are missing."""
    rng = np.random.default_rng(seed)
    distances_m = np.arange(0, 81, 20)[:, None]
    pass_separator = [(-900, -900)] * 4
    positions = []
    for *corner, axis in np.ndindex(6, 6, 2):
        if rng.random() < 0.75 or corner[axis] == 0 or corner[1 - axis] == 5:
            street = 80 * np.array(corner) + distances_m * np.eye(2)[axis]
            positions += [*street + rng.normal(0, 0.5, street.shape), *pass_separator]
    town.add_sequence("a", positions)


@pytest.mark.parametrize("location", [(37.5, 127.0), (-16.8, 180.0)])
@pytest.mark.parametrize("step", [3, 20])
def test_route_turns_only_at_junctions(create_town, location, step):
    town = create_town(*location)
    town.add_street("west", start=-10, stop=220, step=step)
    town.add_street("east", start=-10, stop=220, step=step, east=100, time=1e3)
    add_eastward_street(town, "near", 20, start=-10, step=step, time=2e3)
    add_eastward_street(town, "far", 200, start=-10, step=step, time=3e3)
    positions = plan_trip(town, (3, 60), (96, 80))
    assert positions[[0, -1], :2] == pytest.approx(np.array([[0, 60], [100, 80]]), abs=1.6)
    assert compute_length(positions) == pytest.approx(200, abs=8)
    assert np.abs(positions[:, [0, 0, 1]] - (0, 100, 20)).min(axis=1).max() < 2


def test_bridge_is_not_a_junction_and_detour_is_found(town):
    town.add_street("west", stop=620)
    town.add_street("east", stop=620, east=100, time=1e3)
    add_eastward_street(town, "bridge", 50, start=-60, stop=160, up=10, time=2e3)
    add_eastward_street(town, "far", 600, time=3e3)
    assert compute_length(plan_trip(town, (0, 20), (100, 20))) == pytest.approx(1260, abs=10)


@pytest.mark.parametrize(("start", "end", "lane_east"), [(10, 190, 0), (190, 10, -4)])
def test_route_uses_lane_photographed_in_its_direction(town, start, end, lane_east):
    town.add_street("north", stop=200, hfov=70)
    town.add_sequence("south", [(-4, north) for north in range(200, -1, -10)], time=1e3, hfov=70, heading=180)
    positions = plan_trip(town, (-4 - lane_east, start), (-4 - lane_east, end))
    assert positions[:, 0] == pytest.approx(lane_east, abs=0.3)
    assert compute_length(positions) == pytest.approx(180, abs=6)


def test_consecutive_sequences_form_one_street(town):
    town.add_street("a")
    town.add_sequence("isolated", [(0, 118)], time=1e3)
    town.add_street("b", start=135, stop=200, time=2e3)
    assert compute_length(plan_trip(town, (0, 10), (0, 190))) == pytest.approx(180, abs=2)


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ((80, 50), "within 80 m of the end"),
        ((0, 400), "of --to. The nearest is 30. m away"),
        ((1, 10), "same position"),
        ((0, 60_000), "limit is 50 km"),
    ],
)
def test_errors_state_cause(town, end, message):
    town.add_street("a")
    town.add_street("b", east=80, time=1e3)
    town.add_sequence("another town", [(0, 60_000)], time=2e3)
    with pytest.raises(InputError, match=message):
        plan_trip(town, (0, 10), end)


def test_swapped_coordinates_are_detected(create_town):
    town = create_town(55.7, 13.2)
    town.add_street("a")
    with pytest.raises(InputError, match=r"of --from.*swapped; write the latitude first"):
        plan_trajectory(town.build_index(), Trip((13.2, 55.7), (13.2, 55.7005)), GenerateSettings())


@pytest.mark.parametrize(
    ("text", "message"),
    [("127,37.5", "swapped"), ("37,5,127,0", "LAT,LON"), ("Seoul", "LAT,LON"), ("nan,1", "not a latitude")],
)
def test_invalid_location_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        Trip.parse("37.5, 127", text)


@pytest.mark.slow
def test_command_accepts_from_and_to_without_route_file(create_town, run_swm, tmp_path):
    town = create_town(-33.9, -70.6)
    town.add_street("a", stop=30, with_pixels=True)
    start, end = (f"{lat},{lon}" for lon, lat in town.to_lon_lat([(0, 5), (0, 25)]))
    arguments = ["generate", "--db", town.build_index().root, "--model", "warp", "--from", start]
    assert "both --from" in run_swm(*arguments, exit_code=2).stderr
    arguments += ["--to", end, "--camera", "walk", "--fps", 1, "--dry-run", "--json"]
    result = run_swm(*arguments, cwd=tmp_path)
    report = json.loads(result.stdout)
    assert "Found a route of 2" in result.stderr
    assert report["route"].startswith("from -33")
    assert report["length_m"] == pytest.approx(1.4 * (report["frames"] - 1), abs=0.01)


def test_route_avoids_viaduct_and_parallel_street(town):
    town.add_street("ground", stop=500)
    town.add_sequence("viaduct", [(0.5, north, 9) for north in range(100, 401, 5)], time=1e3)
    town.add_street("parallel", stop=500, east=-12, time=2e3)
    assert np.abs(plan_trip(town, (0, 10), (0, 490))[:, [0, 2]] - (0, 2)).max() < 0.01


@pytest.mark.parametrize("seed", range(2))
def test_tiled_search_matches_search_of_whole_graph(town, seed, monkeypatch):
    add_maze(town, seed)
    index = SpatialIndex.load(town.build_index())
    trip = make_trip(town, (30, 0), (400, 450))
    monkeypatch.setattr(street_graph, "_TILE_SIZE_M", 2000.0)
    optimal_route = find_route(index, trip, 0, 50_000)
    monkeypatch.setattr(street_graph, "_TILE_SIZE_M", 110.0)
    assert np.array_equal(find_route(index, trip, 0, 50_000).points, optimal_route.points)
    monkeypatch.setattr(routing, "_MAX_OPTIMAL_NODES", 100)
    arc_lengths_m = find_route(index, trip, 0, 50_000).arc_lengths_m
    assert arc_lengths_m[-1] < 1.1 * optimal_route.arc_lengths_m[-1]
    assert np.diff(arc_lengths_m).max() < 25


def test_disconnected_destination_is_rejected_without_full_search(town, monkeypatch):
    town.add_street("long", stop=4000, step=20)
    town.add_street("island", start=3900, stop=4000, east=100, time=1e4)
    monkeypatch.setattr(routing, "_MAX_OPTIMAL_NODES", 400)
    with pytest.raises(InputError, match="connected to no others"):
        plan_trip(town, (0, 10), (100, 3950))
