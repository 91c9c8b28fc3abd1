"""The ray caster against analytic distances, and its grids against a brute-force search."""

import math

import numpy as np
import pytest
from numba import njit

from stages.synth.culling import build_camera_grid, build_parallel_grid
from stages.synth.primitives import BOX, CYLINDER, SPHERE, Material, PrimitiveBuilder
from stages.synth.raycast import NO_HIT, find_nearest_hit, intersect_primitive, is_in_shadow


@njit
def find_distance_by_brute_force(primitives, origin, direction):
    distance = NO_HIT
    for primitive in primitives:
        distance = min(distance, intersect_primitive(primitive, origin, direction)[0])
    return distance


def generate_random_primitives(rng):
    builder = PrimitiveBuilder(np.random.default_rng(0))
    for index in range(60):
        child = builder.move_to(*rng.normal(0, (8, 8, 3)), yaw=rng.uniform(0, 7), tilt=rng.normal(0, 0.5))
        material = Material((0, 0, 0), leaf_size_m=0.2 * (index % 6 == 2))
        quadric = (BOX, CYLINDER, SPHERE)[index % 3]
        taper = rng.uniform(0, 1, 2) * (index % 2)
        child.add_primitive((0, 0, 0), rng.lognormal(0.7, 0.8, 3), material, quadric=quadric, taper=taper)
    return builder.build_primitives()


@pytest.mark.parametrize(
    ("quadric", "taper", "expected"),
    [
        (BOX, (0, 0), 9.0),
        (CYLINDER, (0, 0), 10 - math.sqrt(1 - 0.6**2)),
        (SPHERE, (0, 0), 10 - math.sqrt(1 - 0.6**2 - 0.5**2)),
        (BOX, (1, 0), 9.75),
        (BOX, (0, 1), NO_HIT),
    ],
)
@pytest.mark.slow
def test_intersection_matches_analytic_distance(quadric, taper, expected):
    builder = PrimitiveBuilder(np.random.default_rng(0))
    builder.add_primitive((10, 0, 0), (2, 2, 2), Material((0, 0, 0)), quadric=quadric, taper=taper)
    distance = find_distance_by_brute_force(builder.build_primitives(), (0.0, 0.6, 1.5), (1.0, 0.0, 0.0))
    assert distance == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_camera_grid_finds_nearest_primitive(seed):
    rng = np.random.default_rng(seed)
    primitives = generate_random_primitives(rng)
    camera_center = rng.normal(0, 4, 3)
    grid = build_camera_grid(primitives, camera_center)
    hit_count = 0
    for ray in [*np.eye(3), *-np.eye(3), *rng.normal(size=(200, 3))]:
        direction = tuple(ray / np.linalg.norm(ray))
        expected = find_distance_by_brute_force(primitives, tuple(camera_center), direction)
        assert find_nearest_hit(primitives, grid, tuple(camera_center), direction)[0] == pytest.approx(
            expected
        )
        hit_count += expected < NO_HIT
    assert hit_count > 20


def test_parallel_grid_finds_every_shadow():
    rng = np.random.default_rng(5)
    primitives = generate_random_primitives(rng)
    camera_center = (3.0, -2.0, 1.0)
    sun_direction = (0.48, -0.64, 0.6)
    grid = build_parallel_grid(
        primitives, np.arange(len(primitives)), np.array(camera_center), sun_direction, 0.0
    )
    points = [tuple(point) for point in rng.normal((0, 0, -4), (8, 8, 1), (400, 3))]
    expected = [find_distance_by_brute_force(primitives, point, sun_direction) < NO_HIT for point in points]
    actual = [is_in_shadow(primitives, grid, camera_center, point, sun_direction, True) for point in points]
    assert actual == expected
    assert 40 < sum(expected) < 360
