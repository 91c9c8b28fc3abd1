"""The geometry of a city that is the same on every date: roads, sidewalks, lots and the skyline."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from stages.synth import props
from stages.synth.buildings import BUILDING_DEPTH_M, add_building, add_distant_building
from stages.synth.layout import CURB_HEIGHT_M, CityStyle, StreetSegment
from stages.synth.materials import TileLibrary
from stages.synth.primitives import CYLINDER, Decals, Material, PrimitiveBuilder

_GRASS_COLOR = (0.36, 0.47, 0.22)
_CROSSWALK_WIDTH_M = 3.6
_SKYLINE_CELL_M = 38


def add_streets(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, segments: list[StreetSegment]
) -> None:
    """Add the terrain, every street in `segments` with its sidewalks and buildings, and the skyline."""
    builder.add_primitive(
        (0, 0, -1.05), (3e4, 3e4, 1), Material(_GRASS_COLOR, tiles.stucco, stain_strength=1.0)
    )
    setback = style.facade_offset_m - style.curb_offset_m + style.district.garden_depth_m
    for segment in segments:
        _add_road(builder.move_to(segment.start[0], segment.start[1], yaw=segment.yaw), tiles, style, segment)
        half_length = segment.length_m / 2
        for curb, start_x, end_x in iter_curbs(builder, style, segment):
            _add_sidewalk(curb, tiles, style, start_x, end_x)
            # Each corner lot belongs to only one of the two streets that meet there.
            skips_corner = start_x < -half_length + style.curb_offset_m + 1e-6
            lots_start_x = start_x + setback + (BUILDING_DEPTH_M + 0.5 if skips_corner else 0)
            lots_end_x = end_x - setback if end_x < half_length else end_x
            _add_lots(curb.move_to(0, setback), tiles, style, lots_start_x, lots_end_x)
        if not segment.is_on_route:
            dead_end = builder.move_to(segment.end[0], segment.end[1], yaw=segment.yaw - math.pi / 2)
            for x in -style.facade_offset_m / 2 - 1, style.facade_offset_m / 2 + 1:
                add_building(dead_end.move_to(x, 0), tiles, style.district, style.facade_offset_m + 2)
    _add_skyline(builder, tiles, style, segments)


def iter_curbs(
    builder: PrimitiveBuilder, style: CityStyle, segment: StreetSegment
) -> Iterator[tuple[PrimitiveBuilder, float, float]]:
    """Yield, for both curbs of `segment`, a builder with y pointing away from the road and the range of x."""
    half_length = segment.length_m / 2
    center = builder.move_to(segment.start[0], segment.start[1], yaw=segment.yaw).move_to(half_length, 0)
    to_start = half_length - style.curb_offset_m
    to_end = to_start if segment.is_on_route else half_length
    yield center.move_to(0, style.curb_offset_m), -to_start, to_end
    yield center.move_to(0, -style.curb_offset_m, yaw=math.pi), -to_end, to_start


def _add_road(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, segment: StreetSegment
) -> None:
    """The layers of a road are about a millimeter apart, so that no two are coplanar."""
    rng = builder.rng
    asphalt = Material(style.asphalt_color, tiles.asphalt, pattern_period_m=13.0, stain_strength=0.8)
    road_width = 2 * style.curb_offset_m
    base = segment.length_m / 2, 0, -0.04 - rng.uniform(5e-4, 2e-3)
    builder.add_primitive(base, (segment.length_m + road_width, road_width + 3, 0.04), asphalt)

    start_x = style.curb_offset_m + 1 + _CROSSWALK_WIDTH_M
    end_x = segment.length_m - start_x if segment.is_on_route else segment.length_m
    markings = Decals(top=tiles.road_markings, grid=(round((end_x - start_x) / 7), 1, 1))
    lanes_size = end_x - start_x, 2 * style.lane_width_m, 0.04
    builder.add_primitive(((start_x + end_x) / 2, 0, -0.04), lanes_size, asphalt, markings)

    crosswalk = Decals(top=tiles.crosswalk, grid=(1, round(road_width), 1))
    crosswalk_xs = [start_x - _CROSSWALK_WIDTH_M / 2]
    if segment.is_on_route:
        crosswalk_xs.append(end_x + _CROSSWALK_WIDTH_M / 2)
    for x in crosswalk_xs:
        builder.add_primitive((x, 0, -0.04), (_CROSSWALK_WIDTH_M, road_width, 0.04), asphalt, crosswalk)
    for x in rng.uniform(start_x, end_x, round(segment.length_m / 25)):
        y = rng.uniform(-0.8, 0.8) * style.lane_width_m
        builder.add_primitive(
            (x, y, -0.038), (0.75, 0.75, 0.04), asphalt, Decals(top=tiles.manhole), CYLINDER
        )


def _add_sidewalk(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, start_x: float, end_x: float
) -> None:
    rng = builder.rng
    width = style.facade_offset_m - style.curb_offset_m + 1.5
    center_x = (start_x + end_x) / 2
    paving = Material(style.paving_color, tiles.slabs, pattern_period_m=4.5, stain_strength=0.9)
    paving_size = end_x - start_x - 0.1, width, CURB_HEIGHT_M - rng.uniform(2e-3, 6e-3)
    builder.add_primitive((center_x, 0.1 + width / 2, 0), paving_size, paving)
    stone = Material((0.68, 0.67, 0.65), tiles.ashlar, pattern_period_m=5.0, stain_strength=1.0)
    curb_size = end_x - start_x, 0.22, CURB_HEIGHT_M + rng.uniform(0, 4e-3)
    builder.add_primitive((center_x, 0.11, 0), curb_size, stone, contact_shadow=0.15)

    surface = builder.move_to(0, 0.7, CURB_HEIGHT_M)
    props.add_traffic_light(surface.move_to(start_x + 5, -0.2), tiles)
    for slot_index, x in enumerate(np.arange(start_x + 8, end_x - 6, 4.5)):
        slot = surface.move_to(x + rng.uniform(-0.5, 0.5), 0)
        if slot_index % 6 == 1:
            props.add_street_lamp(slot.move_to(0, -0.2))
        elif slot_index % 2 == 0 and rng.random() < style.tree_probability:
            soil = Material((0.27, 0.22, 0.17), tiles.stucco, stain_strength=2.0)
            slot.add_primitive((0, 0.1, -0.02), (1.1, 1.0, 0.03), soil)
            props.add_tree(slot, tiles, style.is_autumn, radius=rng.uniform(1.6, 2.4))
        elif rng.random() < 0.35:
            props.add_random_furniture(slot, tiles)


def _add_lots(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, start_x: float, end_x: float
) -> None:
    rng = builder.rng
    district = style.district
    mean_width = 12 + 9 * district.office_probability + district.garden_depth_m
    widths = rng.uniform(0.7, 1.4, max(1, round((end_x - start_x) / mean_width)))
    widths *= (end_x - start_x) / widths.sum()
    for x, width in zip(start_x + np.cumsum(widths) - widths / 2, widths, strict=True):
        lot = builder.move_to(x, 0)
        is_vacant = rng.random() < district.vacant_probability
        if is_vacant or district.garden_depth_m:
            _add_garden(lot.move_to(0, -district.garden_depth_m), tiles, style, width, is_vacant)
        if not is_vacant:
            building_width = width - 0.9 * district.garden_depth_m - 0.02
            add_building(lot.move_to(0, rng.uniform(0, 0.6)), tiles, district, building_width)


def _add_garden(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, width: float, is_vacant: bool
) -> None:
    rng = builder.rng
    lawn = Material(_GRASS_COLOR, tiles.stucco, pattern_period_m=1.5, stain_strength=1.6)
    builder.add_primitive((0, 8, 0), (width, 16, CURB_HEIGHT_M + 0.03), lawn)
    if rng.random() < 0.5:
        wall = Material((0.58, 0.38, 0.3), tiles.brick, pattern_period_m=2.3)
    else:
        wall = Material((0.74, 0.72, 0.67), tiles.ashlar)
    wall_size = width / 2 - 0.8, 0.3, rng.uniform(0.5, 1.0)
    for sign in -1, 1:
        builder.add_primitive((sign * (width / 4 + 0.4), 0.15, 0), wall_size, wall, contact_shadow=0.3)
    for x in rng.uniform(-0.42, 0.42, 4) * width:
        props.add_bush(builder.move_to(x, rng.uniform(1.4, 2.6), CURB_HEIGHT_M), tiles)
    if is_vacant:
        for y in 4, 9, 14:
            tree_builder = builder.move_to(rng.uniform(-0.3, 0.3) * width, y)
            props.add_tree(tree_builder, tiles, style.is_autumn, radius=rng.uniform(2.2, 3.4))


def _add_skyline(
    builder: PrimitiveBuilder, tiles: TileLibrary, style: CityStyle, segments: list[StreetSegment]
) -> None:
    """Add the buildings and trees that are visible through vacant lots and over low roofs."""
    rng = builder.rng
    road_points = np.vstack([np.linspace(segment.start, segment.end, 12) for segment in segments])
    scattered_points = road_points[:, None] + rng.normal(0, 70, (len(road_points), 3, 2))
    cells = np.unique(np.rint(scattered_points / _SKYLINE_CELL_M).reshape(-1, 2), axis=0)
    positions = (cells + rng.uniform(-0.15, 0.15, cells.shape)) * _SKYLINE_CELL_M
    road_distances = KDTree(road_points).query(positions)[0]
    for x, y in positions[road_distances > style.facade_offset_m + _SKYLINE_CELL_M]:
        if rng.random() < 2 * style.district.vacant_probability:
            props.add_tree(builder.move_to(x, y), tiles, style.is_autumn, radius=rng.uniform(4, 6))
        else:
            add_distant_building(builder.move_to(x, y, yaw=segments[0].yaw), tiles, style.district)
