"""Measure the synthetic city's pixel rate on one core, and its culling grid against brute force.

Usage: python benchmarks/synth.py
"""

import time
from functools import partial

import numpy as np
from measure import time_warm_call
from numba import njit

from stages.geometry.cameras import PANORAMA_HFOV
from stages.synth import City
from stages.synth.culling import CullingGrid, build_camera_grid
from stages.synth.raycast import NO_HIT, find_nearest_hit, intersect_primitive
from stages.synth.vector_math import Vec3


@njit
def cast_with_grid(primitives: np.ndarray, grid: CullingGrid, origin: Vec3, rays: np.ndarray) -> list[float]:
    return [find_nearest_hit(primitives, grid, origin, (ray[0], ray[1], ray[2]))[0] for ray in rays]


@njit
def cast_brute_force(primitives: np.ndarray, origin: Vec3, rays: np.ndarray) -> np.ndarray:
    distances = np.full(len(rays), NO_HIT)
    for index, ray in enumerate(rays):
        for primitive in primitives:
            distance = intersect_primitive(primitive, origin, (ray[0], ray[1], ray[2]))[0]
            distances[index] = min(distances[index], distance)
    return distances


def print_pixel_rates(cities: list[City]) -> None:
    for width, height, hfov in (2048, 1024, PANORAMA_HFOV), (832, 480, 80), (256, 144, 80):
        times_s = [
            time_warm_call(partial(city.render, city.camera(30, width, height, hfov), 0, 1), time.thread_time)
            for city in cities
        ]
        print(f"{width}x{height}: {width * height / np.mean(times_s) / 1e6:.2f} Mpx/s in sunshine")


def print_grid_speedup(city: City) -> None:
    camera = city.camera(30, 128, 72, 80)
    primitives = city.get_static_primitives(date=0)
    origin = tuple(camera.position)
    rays = camera.compute_rays().reshape(-1, 3) @ camera.rotation.T
    grid_s = time_warm_call(
        lambda: cast_with_grid(primitives, build_camera_grid(primitives, camera.position), origin, rays),
        time.thread_time,
    )
    brute_force_s = time_warm_call(partial(cast_brute_force, primitives, origin, rays), time.thread_time)
    print(
        f"The grid, including its construction, is {brute_force_s / grid_s:.0f}x faster "
        f"than testing all {len(primitives)} primitives"
    )


def main() -> None:
    cities = [City(seed) for seed in range(4)]
    print_pixel_rates(cities)
    print_grid_speedup(cities[0])


if __name__ == "__main__":
    main()
