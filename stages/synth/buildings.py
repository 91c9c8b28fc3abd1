"""Buildings. Each is built in a frame with x along the street and y pointing away from it."""

import math
from dataclasses import replace

import numpy as np

from stages.synth.artwork import ACCENTS, Artwork
from stages.synth.layout import District
from stages.synth.solids import CYLINDER, Builder, Decals, Material, Tiles, pick

DEPTH_M = 12.0
_PLASTER = (
    (0.88, 0.82, 0.68), (0.88, 0.73, 0.46), (0.84, 0.6, 0.48), (0.88, 0.86, 0.81), (0.66, 0.73, 0.76),
    (0.7, 0.75, 0.63), (0.8, 0.74, 0.64), (0.76, 0.48, 0.36), (0.86, 0.72, 0.66), (0.72, 0.7, 0.67),
)  # fmt: skip
_BRICK = (0.6, 0.33, 0.25), (0.5, 0.29, 0.23), (0.68, 0.43, 0.3), (0.74, 0.62, 0.44), (0.42, 0.31, 0.28)
_CONCRETE = (0.72, 0.72, 0.7), (0.34, 0.37, 0.41), (0.8, 0.76, 0.68), (0.52, 0.55, 0.58), (0.85, 0.85, 0.85)
_ROOFS = (0.62, 0.32, 0.22), (0.3, 0.32, 0.36), (0.5, 0.27, 0.21), (0.38, 0.35, 0.33)
_TRIM = (0.86, 0.84, 0.78), (0.76, 0.73, 0.67)


def building(b: Builder, art: Artwork, district: District, width: float) -> None:
    """A building whose front runs from x = -width / 2 to width / 2 at y = 0."""
    rng = b.rng
    office = rng.random() < district.offices
    low, high = district.storeys
    storeys = round(low + (high - low) * rng.random() ** (1.0 if office or high < 7 else 2.0))
    wall, windows = _facade(b, art, district, office)
    shops = rng.random() < district.shops
    storey_m, ground_m = rng.uniform(2.9, 3.4), rng.uniform(3.8, 4.4) if shops else rng.uniform(3.2, 3.6)
    bays = max(2, round(width / rng.uniform(2.4, 3.2)))
    top = ground_m + (storeys - 1) * storey_m
    trim = Material(pick(rng, _TRIM, 0.005), art.rough, grain=0.7)
    base = wall if rng.random() < 0.5 else Material(pick(rng, _CONCRETE + _TRIM, 0.01), art.ashlar, 3.6, 0.8)
    decals = Decals(windows, windows, windows, cells=(bays, 4, 1))
    b.add((0, DEPTH_M / 2, 0), (width, DEPTH_M, ground_m), base, decals, contact=0.4)
    if shops:
        _shops(b, art, width, ground_m, base)
    else:
        b.add(
            (0, DEPTH_M / 2, 0),
            (width + 0.08, DEPTH_M + 0.08, 0.6),
            replace(base, colour=np.array(base.colour) * 0.7),
        )
        x = (rng.integers(bays) + 0.5 - bays / 2) * width / bays
        b.add((x, 0, 0), (width / bays * 0.9, 0.12, ground_m - 0.1), base)
        b.add((x, 0, 0.1), (1.5, 0.24, 2.7), trim, Decals(sides=art.doors))
    if storeys > 1:
        decals = replace(decals, cells=(bays, 4, storeys - 1))
        b.add((0, DEPTH_M / 2, ground_m), (width, DEPTH_M, top - ground_m), wall, decals)
        b.add((0, DEPTH_M / 2, ground_m - 0.05), (width + 0.2, DEPTH_M + 0.3, 0.22), trim)
        floors = ground_m + storey_m * np.arange(storeys - 1)
        _relief(b, art, width, bays, floors, top, trim, office)
    _roof(b.at(0, DEPTH_M / 2, top), art, width, wall, trim, not office and rng.random() < district.pitched)


def distant_building(b: Builder, art: Artwork, district: District) -> None:
    """A plain block for the skyline."""
    width, depth = b.rng.uniform(14, 28, 2)
    storeys = round(district.storeys[1] * b.rng.uniform(0.6, 2.0))
    wall, windows = _facade(b, art, district, storeys > 9)
    decals = Decals(windows, windows, windows, cells=(width // 3, depth // 3, storeys))
    b.add((0, 0, 0), (width, depth, storeys * 3.2), wall, decals)
    b.add((0, 0, storeys * 3.2), (width + 0.4, depth + 0.4, 0.8), wall)


def _facade(b: Builder, art: Artwork, district: District, office: bool) -> tuple[Material, Tiles]:
    rng = b.rng
    if office:
        return Material(pick(rng, _CONCRETE, 0.01), art.ashlar, 6.0), art.glazing[
            rng.integers(len(art.glazing))
        ]
    windows = art.windows[rng.integers(len(art.windows))]
    if rng.random() < district.brick:
        return Material(pick(rng, _BRICK, 0.01), art.brick, 2.3, 0.9), windows
    pattern, period = (art.ashlar, 4.0) if rng.random() < 0.25 else (art.rough, 4.0)
    return Material(pick(rng, _PLASTER, 0.012), pattern, period, rng.uniform(0.4, 0.8)), windows


def _shops(b: Builder, art: Artwork, width: float, height: float, base: Material) -> None:
    count = max(1, round(width / 5.2))
    for x in (np.arange(count) + 0.5 - count / 2) * width / count:
        front = art.shops[0] + len(b.rows) % art.shops[1], 1  # in turn, so that neighbours differ
        b.add((x, 0, 0.1), (width / count, 0.16, height - 0.15), base, Decals(sides=front))
        if b.rng.random() < 0.4:
            cloth, span = Material(pick(b.rng, ACCENTS) * 0.9 + 0.08), width / count * 0.9
            decals = (
                Decals(top=art.stripes, cells=(1, round(span * 2), 1)) if b.rng.random() < 0.6 else Decals()
            )
            awning = b.at(x, -0.05, height * 0.75, yaw=-math.pi / 2)
            awning.at(0, 0, tilt=0.35).add((0.65, 0, 0), (1.3, span, 0.03), cloth)
            awning.add(
                (1.22, 0, -0.66),
                (0.03, span, 0.24),
                cloth,
                replace(decals, front=decals.top, back=decals.top),
            )
        elif b.rng.random() < 0.5:
            sign = Decals(art.posters, art.posters)
            b.add(
                (x + width / count * 0.47, -0.55, height - 1.1), (0.1, 0.8, 1.1), Material(ACCENTS[3]), sign
            )


def _relief(
    b: Builder,
    art: Artwork,
    width: float,
    bays: int,
    floors: np.ndarray,
    top: float,
    trim: Material,
    office: bool,
) -> None:
    """What stands out from the upper storeys: piers, ledges or balconies, and a drainpipe."""
    kind, bay_m = b.rng.random(), width / bays
    if kind < (0.6 if office else 0.15):
        for x in (np.arange(bays + 1) - bays / 2) * (bay_m - 0.35 / bays):
            b.add((x, -0.1, floors[0]), (0.33, 0.3, top - floors[0]), trim)
    elif kind < 0.45 or office:
        for z in floors[1:]:
            b.add((0, DEPTH_M / 2, z - 0.05), (width + 0.12, DEPTH_M + 0.24, 0.16), trim)
    elif kind < 0.8:
        rail = Decals(art.railing, art.railing, art.railing, cells=(12, 6, 1))
        for bay in range(b.rng.integers(2), bays, b.rng.integers(2, 4)):
            for z in floors[:7]:
                x = (bay + 0.5 - bays / 2) * bay_m
                b.add((x, -0.45, z + 0.1), (bay_m * 0.8, 0.9, 0.14), trim)
                b.add((x, -0.42, z + 0.24), (bay_m * 0.76, 0.84, 0.85), trim, rail)
    if not office:
        b.add((width / 2 - 0.2, -0.17, 0), (0.12, 0.12, top), Material((0.35, 0.35, 0.36)), rounding=CYLINDER)


def _roof(b: Builder, art: Artwork, width: float, wall: Material, trim: Material, pitched: bool) -> None:
    rng = b.rng
    b.add((0, 0, 0), (width + 0.2, DEPTH_M + 0.3, 0.2), trim)
    b.add((0, 0, 0.2), (width + 0.4, DEPTH_M + rng.uniform(0.5, 1.1), 0.2), trim)
    if not pitched:
        b.add((0, 0, 0.4), (width, DEPTH_M, rng.uniform(0.3, 0.9)), wall)
        b.add((rng.uniform(-0.2, 0.2) * width, 0, 0.4), (width * 0.3, 5, rng.uniform(2, 3.5)), trim)
        return
    tiles, mansard = Material(pick(rng, _ROOFS, 0.01), art.shingles, 3.0, 1.0), rng.random() < 0.3
    height = 3.0 if mansard else rng.uniform(3.5, 5.5)
    taper = (2.5 / width, 0.25) if mansard else (float(rng.choice([0.05, 0.6])), 1.0)
    b.add((0, 0, 0.4), (width + 0.2, DEPTH_M + 0.5, height), tiles, taper=taper)
    b.add((rng.uniform(-0.3, 0.3) * width, -2, 0.4), (1.1, 0.7, height + 0.8), Material(_BRICK[0], art.brick))
    dormer = Decals(sides=art.windows[4 * rng.integers(3) + 3])
    for x in np.linspace(-0.25, 0.25, 2 + (width > 12)) * width if rng.random() < 0.6 else ():
        b.add((x, 1.9 - DEPTH_M / 2, 0.7), (1.4, 3, 1.6), trim, dormer)
        b.add((x, 1.9 - DEPTH_M / 2, 2.3), (1.7, 3.3, 0.55), tiles, taper=(1, 0))
