"""Vegetation and street furniture. The builder's x axis runs along the street, and y points away from it."""

import math

import numpy as np

from stages.synth.decals import ACCENT_COLORS
from stages.synth.materials import TileLibrary
from stages.synth.primitives import CYLINDER, SPHERE, Decals, Material, PrimitiveBuilder, sample_color

_IRON = Material((0.17, 0.19, 0.2), gloss=0.3)
_STEEL = Material((0.55, 0.56, 0.58))
_WOOD = Material((0.5, 0.34, 0.2), stain_strength=1.0)
_SUMMER_LEAF_COLORS = (0.33, 0.48, 0.18), (0.27, 0.43, 0.19), (0.42, 0.53, 0.2)
_AUTUMN_LEAF_COLORS = (0.78, 0.58, 0.16), (0.74, 0.38, 0.14), (0.55, 0.54, 0.18)


def add_tree(builder: PrimitiveBuilder, tiles: TileLibrary, is_autumn: bool, radius: float) -> None:
    """Add a trunk, three branches and a crown of leaf clusters with `radius` meters."""
    rng = builder.rng
    trunk_height = rng.uniform(2.8, 3.5)
    bark = Material((0.33, 0.27, 0.21), tiles.shingles, pattern_period_m=0.7, stain_strength=1.5)
    leaf_color = sample_color(rng, _AUTUMN_LEAF_COLORS if is_autumn else _SUMMER_LEAF_COLORS)
    trunk_size = 0.15 * radius, 0.15 * radius, trunk_height + 0.2
    builder.add_primitive((0, 0, 0), trunk_size, bark, quadric=CYLINDER, contact_shadow=0.3)
    for yaw in rng.uniform(0, 1.5, 3) + np.arange(3) * 2.1:
        branch = builder.move_to(0, 0, trunk_height, yaw, tilt=rng.uniform(0.25, 0.6))
        branch.add_primitive((0, 0, 0), (0.07 * radius, 0.07 * radius, radius), bark, quadric=CYLINDER)
    vertical_scale = rng.uniform(0.9, 1.35)
    # The clusters follow a Fibonacci spiral over the crown.
    for index in range(16):
        sin_elevation = 1 - (index + 0.5) / 9
        azimuth = index * 2.4
        distance = radius * rng.uniform(0.55, 0.85)
        size = radius * rng.uniform(0.7, 1.05)
        horizontal_distance = distance * math.sqrt(1 - sin_elevation * sin_elevation)
        base = (
            horizontal_distance * math.cos(azimuth),
            horizontal_distance * math.sin(azimuth),
            trunk_height + vertical_scale * (0.5 * radius + distance * sin_elevation),
        )
        leaves = Material(
            leaf_color * (0.95 + 0.18 * sin_elevation) * rng.uniform(0.88, 1.1), leaf_size_m=0.16
        )
        builder.add_primitive(base, (size, size, size * 0.8), leaves, quadric=SPHERE)
    core = Material(leaf_color * 0.55, tiles.stucco, stain_strength=2.0)
    core_size = radius, radius, radius * vertical_scale * 0.9
    builder.add_primitive((0, 0, trunk_height + 0.55 * radius), core_size, core, quadric=SPHERE)


def add_bush(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    """Add a shell of leaves around an opaque core."""
    size = builder.rng.uniform(1.2, 2.2)
    color = sample_color(builder.rng, _SUMMER_LEAF_COLORS)
    builder.add_primitive(
        (0, 0, -0.25 * size), (size,) * 3, Material(color, leaf_size_m=0.11), quadric=SPHERE
    )
    core = Material(color * 0.6, tiles.stucco, stain_strength=2.0)
    builder.add_primitive((0, 0, -0.17 * size), (0.85 * size,) * 3, core, quadric=SPHERE, contact_shadow=0.4)


def add_street_lamp(builder: PrimitiveBuilder) -> None:
    """Add a pole with an arm that extends over the road."""
    builder.add_primitive((0, 0, 0), (0.22, 0.22, 1.0), _IRON, quadric=CYLINDER, contact_shadow=0.2)
    builder.add_primitive((0, 0, 1), (0.12, 0.12, 5.5), _IRON, quadric=CYLINDER)
    arm = builder.move_to(0, 0, 6.45, yaw=-math.pi / 2, tilt=1.25)
    arm.add_primitive((0, 0, 0), (0.08, 0.08, 1.4), _IRON, quadric=CYLINDER)
    builder.add_primitive((0, -1.55, 6.8), (0.32, 0.75, 0.18), _STEEL, quadric=(0.7, 0.7, 0.5))


def add_traffic_light(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    """Add a pole with a signal head that faces both directions of the street."""
    builder.add_primitive((0, 0, 0), (0.11, 0.11, 2.6), _STEEL, quadric=CYLINDER)
    lamps = Decals(front=tiles.traffic_light, back=tiles.traffic_light)
    builder.add_primitive((0, 0, 2.5), (0.25, 0.33, 0.95), _IRON, lamps)


def add_random_furniture(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    """Add a traffic sign, a trash can, a bench, an advertising panel, bollards or a planter."""
    match builder.rng.integers(6):
        case 0:
            _add_traffic_sign(builder, tiles)
        case 1:
            _add_trash_can(builder)
        case 2:
            _add_bench(builder)
        case 3:
            _add_advertising_panel(builder, tiles)
        case 4:
            _add_bollards(builder)
        case _:
            _add_planter(builder)


def _add_traffic_sign(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    builder.add_primitive((0, 0, 0), (0.07, 0.07, 2.4), _STEEL, quadric=CYLINDER)
    plate = builder.move_to(0, 0, yaw=math.pi / 2)
    decals = Decals(sides=tiles.traffic_signs)
    plate.add_primitive((0, 0, 2.3), (0.62, 0.04, 0.62), _STEEL, decals, quadric=(1, 0, 1))


def _add_trash_can(builder: PrimitiveBuilder) -> None:
    material = Material(sample_color(builder.rng, ACCENT_COLORS[:4]))
    builder.add_primitive((0, 0, 0), (0.48, 0.48, 0.85), material, quadric=CYLINDER, contact_shadow=0.4)
    builder.add_primitive((0, 0, 0.85), (0.54, 0.54, 0.08), _IRON, quadric=CYLINDER)


def _add_bench(builder: PrimitiveBuilder) -> None:
    builder.add_primitive((0, 0, 0.42), (1.7, 0.45, 0.06), _WOOD, contact_shadow=0.4)
    builder.add_primitive((0, -0.22, 0.58), (1.7, 0.05, 0.3), _WOOD)
    for x in -0.7, 0.7:
        builder.add_primitive((x, -0.02, 0), (0.06, 0.45, 0.6), _IRON)


def _add_advertising_panel(builder: PrimitiveBuilder, tiles: TileLibrary) -> None:
    builder.add_primitive((0, 0, 0), (0.12, 0.4, 0.5), _IRON)
    posters = Decals(front=tiles.posters, back=tiles.posters)
    builder.add_primitive((0, 0, 0.5), (0.14, 0.95, 1.5), _IRON, posters, contact_shadow=0.3)


def _add_bollards(builder: PrimitiveBuilder) -> None:
    for x in -1.2, 0, 1.2:
        builder.add_primitive((x, -0.2, 0), (0.13, 0.13, 0.9), _IRON, quadric=CYLINDER)


def _add_planter(builder: PrimitiveBuilder) -> None:
    builder.add_primitive((0, 0, 0), (1.2, 0.6, 0.5), _WOOD, contact_shadow=0.4)
    for scale in 1.0, 0.8:
        leaves = Material(sample_color(builder.rng, _SUMMER_LEAF_COLORS) * scale, leaf_size_m=0.08)
        builder.add_primitive((0, 0, 0.3), (1.3 * scale, 0.75 * scale, 0.8 * scale), leaves, quadric=SPHERE)
