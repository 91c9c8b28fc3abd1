"""The plan of a city: its style, its streets, and the route that is photographed."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

KERB_M = 0.12
MARGIN_M = 45.0  # the route goes on this far before and after its photographed part
_SIDE_STREET_M = 48.0
_STEP_M, _ROUNDING_M = 0.25, 3.0


@dataclass(frozen=True)
class District:
    name: str
    storeys: tuple[int, int]
    brick: float  # this and what follows are shares of the lots
    offices: float
    shops: float
    pitched: float
    gaps: float
    garden_m: float = 0.0  # between the pavement and the houses


DISTRICTS = (
    District("an old town street of painted houses", (2, 5), 0.15, 0.0, 0.65, 0.8, 0.06),
    District("a street of brick buildings", (2, 6), 0.8, 0.05, 0.5, 0.35, 0.08),
    District("a downtown street between office towers", (4, 18), 0.15, 0.6, 0.85, 0.0, 0.1),
    District("a suburban street of low houses and gardens", (1, 2), 0.35, 0.0, 0.1, 0.95, 0.2, 4.0),
    District("a city street of apartment blocks and shops", (3, 8), 0.3, 0.15, 0.7, 0.25, 0.1),
)


@dataclass(frozen=True)
class Style:
    """What all the streets of one city share. Widths count from the middle of the road."""

    district: District
    lane_m: float
    kerb_m: float  # beyond the lane lies the parking strip
    frontage_m: float
    trees: float  # the share of tree pits that are planted
    autumn: bool
    asphalt: np.ndarray
    paving: np.ndarray
    camera_height_m: float


def random_style(rng: Generator) -> Style:
    district, lane = DISTRICTS[rng.integers(len(DISTRICTS))], rng.uniform(2.9, 3.9)
    kerb = lane + (0.3 if rng.random() < 0.15 else 2.1)
    frontage = kerb + rng.uniform(2.9, 4.2) + 3 * district.offices
    trees, autumn = rng.choice([0.1, 0.45, 0.7, 0.9]), rng.random() < 0.2
    asphalt = rng.uniform(0.33, 0.46) + rng.uniform(-1, 1) * np.array([0.012, 0, -0.012])
    paving = rng.uniform(0.56, 0.66) + rng.uniform(0, 1) * np.array([0.05, 0, -0.06])
    return Style(district, lane, kerb, frontage, float(trees), autumn, asphalt, paving, rng.uniform(1.9, 2.9))


@dataclass(frozen=True)
class Block:
    """A straight piece of street that leaves a junction."""

    start: np.ndarray  # (2,)
    yaw: float  # radians anticlockwise from east
    length: float
    on_route: bool  # if so it ends in another junction, else at a building

    @property
    def end(self) -> np.ndarray:
        return self.start + self.length * np.array([math.cos(self.yaw), math.sin(self.yaw)])


def plan(rng: Generator, length_m: float) -> list[Block]:
    """A chain of blocks that bends or turns at each junction, and the side streets that leave it."""
    bearing = rng.uniform(0, math.tau)
    route = [Block(np.zeros(2), bearing, rng.uniform(95, 125), True)]
    sides = [Block(np.zeros(2), bearing + arm * math.pi / 2, _SIDE_STREET_M, False) for arm in (1, 2, 3)]
    while True:
        last = route[-1]
        # Corners are cut, so the route is shorter than its blocks.
        done = sum(block.length - 5 for block in route) >= length_m + 2 * MARGIN_M
        # Turning back towards the first bearing keeps the route from meeting itself.
        way = -1 if last.yaw > bearing else 1 if last.yaw < bearing else rng.choice([-1, 1])
        arm, bend = (way, 0.0) if rng.random() < 0.25 else (0, way * rng.uniform(0, 0.2))
        for other in -1, 0, 1:
            if done or other != arm:
                sides.append(
                    Block(last.end, last.yaw + bend / 2 + other * math.pi / 2, _SIDE_STREET_M, False)
                )
        if done:
            return route + sides
        route.append(Block(last.end, last.yaw + bend + arm * math.pi / 2, rng.uniform(70, 115), True))


class Route:
    """The middle of the road along the blocks, with rounded corners. Distance 0 is where photos begin."""

    def __init__(self, blocks: list[Block]) -> None:
        chain = [block for block in blocks if block.on_route]
        yaws = np.array([block.yaw for block in [chain[0], *chain, chain[-1]]])
        # Lanes and pavements are offset along each corner's bisector, so that they never fold over.
        halfway, stretch = (yaws[1:] + yaws[:-1]) / 2, 1 / np.cos(np.diff(yaws) / 2)
        points = np.array([chain[0].start] + [block.end for block in chain])
        corners = np.vstack([points.T, stretch * np.sin(halfway), -stretch * np.cos(halfway)])
        marks = np.cumsum([0] + [block.length for block in chain])
        line = [np.interp(np.arange(0, marks[-1], _STEP_M), marks, values) for values in corners]
        self._line = gaussian_filter1d(line, _ROUNDING_M / _STEP_M, mode="nearest")  # x, y, then rightward
        dx, dy = np.gradient(self._line[:2], axis=1)
        self._along = np.cumsum(np.hypot(dx, dy)) - MARGIN_M
        self._yaw = np.unwrap(np.arctan2(dy, dx))
        self.first_m, self.last_m = float(self._along[0]), float(self._along[-1])

    def at(self, along: np.ndarray | float, right: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Positions (..., 2) `right` metres off the middle of the road, and the road's yaw (...) there."""
        x, y, dx, dy, yaw = (np.interp(along, self._along, values) for values in (*self._line, self._yaw))
        return np.stack([x + right * dx, y + right * dy], axis=-1), yaw
