from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from pyproj import Geod

from stages.geometry.geodesy import LocalFrame
from stages.geometry.warp import Renderer
from stages.geometry.warp.view_selection import select_views
from stages.grounding import Street, render_path
from stages.grounding.retriever import compute_coverage
from stages.store.depths import load_depth
from tests.support.town import Town


def open_street(town, **options):
    return Street(town.build_index(), town.frame, **options)


def test_candidates_lie_behind_and_ahead_nearest_first(town):
    ids = town.add_street("a")
    town.add_sequence("queue", [(0, 40 + 0.01 * step) for step in range(30)], time=100)
    candidates = open_street(town).candidates([town.make_camera(0, 42)])
    distances = [abs(town.positions[photo_id][1] - 42) for photo_id in candidates]
    assert distances == sorted(distances)
    assert ids[5] in candidates
    assert distances[0] == pytest.approx(1.71)


def test_one_capture_is_used_even_where_another_is_nearer(town):
    town.add_street("old", step=20, stop=200)
    new_ids = town.add_street("new", start=-10, stop=210, step=20, east=3.5, time=1e6)
    cameras = [town.make_camera(0, north) for north in np.arange(0, 200, 0.7)]
    assert set(open_street(town).candidates(cameras)) <= set(new_ids)


def test_follow_keeps_capture_through_junction(town):
    street_ids = town.add_street("old")
    crossing_ids = town.add_sequence("new", [(east, 50) for east in range(-50, 51, 10)], time=1e6)
    street = open_street(town)
    cameras = [town.make_camera(0, north) for north in range(100)]
    assert set(street.candidates(cameras)) & set(crossing_ids)
    street.follow(cameras)
    assert set(street.candidates(cameras)) == set(street_ids)


def test_follow_prefers_capture_in_same_lane(town):
    lane_ids = town.add_street("old")
    town.add_street("new", east=-3.5, time=1e6)
    street = open_street(town)
    cameras = [town.make_camera(0, north) for north in range(100)]
    street.follow(cameras)
    assert set(street.candidates(cameras)) == set(lane_ids)


def test_capture_changes_where_preferred_capture_ends(town):
    old_ids = town.add_street("old", stop=200)
    new_ids = town.add_street("new", stop=50, time=1e6)
    street = open_street(town)
    assert set(street.candidates([town.make_camera(0, 25)])) <= set(new_ids)
    assert set(street.candidates([town.make_camera(0, 70)])) <= set(old_ids)


@pytest.mark.parametrize("heading", [0, 180], ids=["leaving", "entering"])
def test_captures_cross_fade(town, heading):
    town.add_street("old", stop=200, step=7)
    new_ids = town.add_street("new", stop=50, step=5, east=1.0, time=1e6)
    street = open_street(town)
    new_weights = []
    for north in np.arange(35, 75, 0.25):
        camera = town.make_camera(0.5, north, heading=heading)
        views = [
            Mock(id=photo_id, camera=town.make_camera(*town.positions[photo_id], hfov=360.0))
            for photo_id in street.candidates([camera])
        ]
        selection = select_views(camera, views, 4)
        new_weights.append(sum(selected.weight for selected in selection if selected.view.id in new_ids))
    assert new_weights[0] == pytest.approx(1)
    assert new_weights[-1] == 0
    assert np.abs(np.diff(new_weights)).max() < 0.2


@pytest.mark.parametrize(("east", "up"), [(0, 8), (15, 2)], ids=["overpass", "parallel street"])
def test_photos_of_other_streets_are_excluded(town, east, up):
    street_ids = town.add_street("a", step=20)
    other_ids = town.add_sequence("b", [(east, north, up) for north in range(0, 101, 5)], time=60)
    street = open_street(town)
    assert set(street.candidates(town.make_camera(0, north) for north in range(100))) == set(street_ids)
    assert set(street.candidates([town.make_camera(east, 50, up)])) <= set(other_ids)


def test_pinhole_candidates_face_camera_direction(town):
    north_ids = town.add_street("n", hfov=60)
    south_ids = town.add_street("s", hfov=60, heading=180, time=1e6)
    street = open_street(town)
    assert set(street.candidates([town.make_camera(0, 50)])) <= set(north_ids)
    assert set(street.candidates([town.make_camera(0, 50, heading=170)])) <= set(south_ids)


def test_camera_in_coverage_gap_gets_nearest_photos(town):
    ids = town.add_street("a")
    assert open_street(town).candidates([town.make_camera(0, 900)])[0] == ids[-1]


def test_excluded_photos_are_never_read_and_depth_can_be_replaced(town):
    ids = town.add_street("a", stop=40, with_pixels=True)
    town.db.get_item_path("photos", ids[2]).unlink()
    depth = load_depth(town.db, ids[0])
    street = open_street(town, allow=ids[2].__ne__, depth=lambda _: depth, max_width=64)
    cameras = [town.make_camera(0, north) for north in range(15, 25)]
    views = street.views(cameras)
    street.references(cameras, 5)
    street.lookahead(cameras[5])
    assert set(street.used_ids) == set(ids) - {ids[2]}
    assert all(view.depth is depth and view.rgb.shape == (32, 64, 3) for view in views)


@pytest.mark.slow
def test_references_are_distributed_along_chunk_and_face_its_direction(town):
    town.add_street("a", step=5, with_pixels=True)
    street = open_street(town)
    cameras = [town.make_camera(1, north, heading=90, hfov=50) for north in range(20, 81)]
    references = street.references(cameras, 3)
    norths = [reference.camera.position[1] for reference in references]
    assert len(norths) == 3
    assert np.diff(norths).min() > 14
    for reference in [*references, street.lookahead(cameras[-1])]:
        assert reference.rgb.shape == (48, 64, 3)
        assert reference.camera.hfov == 50
        assert reference.camera.position[0] == pytest.approx(0, abs=1e-6)
        assert reference.rgb[20, 32].argmax() == 1  # the east wall is green
    assert [cameras[reference.camera_index].position[1] for reference in references] == pytest.approx(norths)
    assert street.lookahead(cameras[-1]).camera.position[1] == pytest.approx(80)


def test_coverage_decreases_with_overlap_and_filters_references(town):
    ids = town.add_street("a", hfov=60, with_pixels=True)
    street = open_street(town)
    view = street.load_view(ids[5])
    assert compute_coverage(view, town.make_camera(0, 50, hfov=60)) == 1
    assert compute_coverage(view, town.make_camera(0, 50, heading=30, hfov=60)) == pytest.approx(0.5, abs=0.1)
    assert compute_coverage(view, town.make_camera(0, 50, heading=180)) == 0
    masked = replace(view, depth=replace(view.depth, usable=~view.depth.usable))
    assert compute_coverage(masked, town.make_camera(0, 50)) == 0
    assert street.references([town.make_camera(0, 50, heading=180)], 5) == []


@pytest.mark.parametrize(("step", "heading"), [(20, 0), (5, 90)])
def test_candidates_render_same_frame_as_all_photos(town, step, heading):
    ids = town.add_street("a", stop=10 * step, step=step, with_pixels=True)
    street = open_street(town)
    renderer = Renderer()
    for north in np.array([5.1, 5.3, 5.45]) * step:
        camera = town.make_camera(1, north, heading=heading)
        expected = renderer.render(camera, [street.load_view(photo_id) for photo_id in ids])
        assert np.array_equal(renderer.render(camera, street.views([camera])).rgb, expected.rgb)


@pytest.mark.slow
def test_chunking_changes_no_frame(town):
    town.add_street("a", stop=60, with_pixels=True)
    cameras = [town.make_camera(0.5, north) for north in range(5, 55, 7)]
    expected = [frame.rgb for frame in render_path(open_street(town), cameras, Renderer())]
    for start in (3, 6):
        frames = [frame.rgb for frame in render_path(open_street(town), cameras[start:], Renderer())]
        assert np.array_equal(frames, expected[start:])


@pytest.mark.parametrize(("lat", "lon"), [(37.5, 127.0), (78.2, 179.9)])
def test_rendered_frame_is_independent_of_local_frame_origin(tmp_path, lat, lon):
    town = Town.create(tmp_path / "db", lat, lon)
    town.add_street("a", stop=40, with_pixels=True)
    db = town.build_index()
    pose = town.frame.to_geo_pose(town.make_camera(0.7, 14, heading=10))
    frames = []
    for distance_m in 0, 20_000, 30_000:
        origin_lon, origin_lat, _ = Geod(ellps="WGS84").fwd(lon, lat, 250, distance_m)
        local_frame = LocalFrame(origin_lat, origin_lon)
        camera = local_frame.create_camera(pose, 192, 108, 80)
        frames.append(Renderer().render(camera, Street(db, local_frame).views([camera])))
    expected, *distant_frames = frames
    for frame in distant_frames:
        assert np.abs(frame.rgb - expected.rgb.astype(float)).mean() < 0.05
        assert frame.ground == pytest.approx(expected.ground, abs=1e-3)
        assert np.mean(np.isclose(frame.distance, expected.distance, rtol=1e-3)) > 0.99
