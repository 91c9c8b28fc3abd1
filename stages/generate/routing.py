"""A* search for a route between two locations along the photographed streets."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from stages.errors import InputError
from stages.formats.routes import Route
from stages.generate.route_coverage import create_no_photo_error
from stages.generate.street_graph import StreetGraph, Tile, get_tile
from stages.geometry import polylines
from stages.geometry.geodesy import LocalFrame
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, NearbyPhotos
from stages.store.spatial_index import SpatialIndex

log = logging.getLogger(__name__)

_MAX_OPTIMAL_NODES = 200_000  # The search is optimal up to this many nodes. A city has millions.
_HEURISTIC_WEIGHT = 1.5  # Beyond them, a route may cost this many times as much as the optimal one.
_TILE_CACHE_SIZE = 16
_NO_ROUTE_MESSAGE = "No photographed street leads from --from to --to."
_NO_ROUTE_HINT = "Add photos, or draw the route and pass it as --route."


@dataclass(frozen=True)
class Trip:
    """A `start` and an `end`, each a latitude and a longitude in degrees."""

    start: tuple[float, float]
    end: tuple[float, float]

    @classmethod
    def parse(cls, start: str, end: str) -> Self:
        """Parse `start` and `end`, the "LAT,LON" values of --from and --to."""
        return cls(_parse_location(start, "--from"), _parse_location(end, "--to"))

    def to_payload(self) -> dict[str, tuple[float, float]]:
        """Return the form that job fingerprints hash."""
        return {"start": self.start, "end": self.end}

    def __str__(self) -> str:
        return "from {},{} to {},{}".format(*self.start, *self.end)


def find_route(index: SpatialIndex, trip: Trip, look: float, max_length_m: float) -> Route:
    """Return the cheapest route for `trip` along the photos of `index`, or raise InputError.

    The cost is the length, with penalties for changing passes and for photos that do not face the camera,
    which has a yaw of `look` degrees. The search is limited to routes of about `max_length_m`.
    """
    locations = np.array([trip.start, trip.end])
    for location, option in zip(locations, ("--from", "--to"), strict=True):
        _require_nearby_photo(index, location, option)
    if (distance_m := Route(locations).arc_lengths_m[-1]) > max_length_m:
        raise InputError(
            f"--from and --to are {distance_m / 1000:.1f} km apart; the limit is {max_length_m / 1000:g} km."
        )
    end_frame = LocalFrame(*locations[1])
    frame = LocalFrame(*end_frame.to_geodetic(end_frame.to_local(*locations.T).mean(axis=0))[:2])
    path = _search_path(index, frame, frame.to_local(*locations.T)[:, :2], look, max_length_m)
    if len(path) < 2:
        raise InputError("--from and --to are at the same position on the photographed streets.")
    log.info(
        "Found a route of %.0f m along the photographed streets.", polylines.compute_arc_lengths(path)[-1]
    )
    return Route(frame.to_geodetic(path)[:, :2])


def _require_nearby_photo(index: SpatialIndex, location: np.ndarray, option: str) -> None:
    frame = LocalFrame(*location)
    photos = NearbyPhotos.from_index(
        index, index.find_rows(frame.lat, frame.lon, MAX_PHOTO_DISTANCE_M), frame
    )
    if np.hypot(*photos.positions.T[:2]).min(initial=np.inf) > MAX_PHOTO_DISTANCE_M:
        raise create_no_photo_error(index, location[None], option, "write the latitude first")


def _search_path(
    index: SpatialIndex, frame: LocalFrame, endpoints: np.ndarray, look: float, max_length_m: float
) -> np.ndarray:
    """Return the positions (N, 3) of a path between `endpoints` (2, 2) in `frame`."""
    search = _TiledSearch.from_index(index, frame, endpoints, look, max_length_m)
    if not search.expand_tiles(1.0, _MAX_OPTIMAL_NODES):
        # Without this reverse search, a disconnected destination would cause a search of the whole city.
        reverse_search = _TiledSearch.from_index(index, frame, endpoints[::-1], look + 180, max_length_m)
        if reverse_search.expand_tiles(1.0, _MAX_OPTIMAL_NODES // 4) and not reverse_search.best_goal:
            raise InputError(
                f"{_NO_ROUTE_MESSAGE} The streets around the end are connected to no others. {_NO_ROUTE_HINT}"
            )
        search.expand_tiles(_HEURISTIC_WEIGHT, math.inf)
    if not search.best_goal:
        distance_m, position = search.closest_approach
        lat, lon, _ = frame.to_geodetic(np.array(position))
        raise InputError(
            f"{_NO_ROUTE_MESSAGE} The streets from the start come within {distance_m:.0f} m of the end, "
            f"at {lat:.6f},{lon:.6f}. {_NO_ROUTE_HINT}"
        )
    return search.trace_path(*search.best_goal)


class _TiledSearch:
    """A* over tiles of the map. For each tile, it stores only the nodes at which paths enter it."""

    def __init__(
        self,
        load_graph: Callable[[Tile], StreetGraph],
        endpoints: np.ndarray,
        goal_keys: np.ndarray,
        max_length_m: float,
    ) -> None:
        self._load_graph = load_graph
        self._start, self._end = endpoints
        self._goal_keys = goal_keys
        self._max_length_m = max_length_m
        self._entry_costs: dict[Tile, dict[int, float]] = defaultdict(dict)  # by node key
        self._previous_tiles: dict[int, Tile] = {}  # by the key of an entry node
        self._open_tiles: dict[Tile, tuple[float, float]] = {}  # the cost and heuristic of the best new entry
        self._best_cost = math.inf
        self.best_goal: tuple[Tile, int] | None = None
        self.closest_approach: tuple[float, list[float]] = math.inf, []  # the distance to the end, and where

    @classmethod
    def from_index(
        cls, index: SpatialIndex, frame: LocalFrame, endpoints: np.ndarray, look: float, max_length_m: float
    ) -> Self:
        """Return a search from the first of `endpoints` (2, 2) to the second, with no tile expanded yet."""

        @lru_cache(_TILE_CACHE_SIZE)
        def load_graph(tile: Tile) -> StreetGraph:
            return StreetGraph.from_index(index, frame, tile, look)

        start, end = endpoints
        start_keys, start_positions = load_graph(get_tile(start)).find_terminal_nodes(start)
        goal_keys, _ = load_graph(get_tile(end)).find_terminal_nodes(end)
        search = cls(load_graph, endpoints, goal_keys, max_length_m)
        search._add_entry_nodes(start_keys, start_positions, np.zeros(len(start_keys)), None)
        return search

    def expand_tiles(self, heuristic_weight: float, max_node_count: float) -> bool:
        """Continue for about `max_node_count` nodes, and return whether the search has ended.

        It ends when no open path can be `heuristic_weight` times cheaper than the best one.
        """
        node_count = 0
        while self._open_tiles:
            priority, tile = min(
                (cost + heuristic_weight * heuristic, tile)
                for tile, (cost, heuristic) in self._open_tiles.items()
            )
            if priority >= self._best_cost:
                break
            if node_count >= max_node_count:
                return False
            del self._open_tiles[tile]
            node_count += self._expand_tile(tile)
        return True

    def trace_path(self, tile: Tile | None, key: int) -> np.ndarray:
        """Return the positions (N, 3) from the start to the node `key`, which was reached in `tile`."""
        segments: list[np.ndarray] = []
        while tile:
            graph = self._load_graph(tile)
            nodes = graph.trace_path(key, self._entry_costs[tile])
            segments.append(graph.positions[nodes[:-1] if segments else nodes])
            key = int(graph.keys[nodes[0]])
            tile = self._previous_tiles.get(key)
        return np.concatenate(segments[::-1])

    def _expand_tile(self, tile: Tile) -> int:
        """Propagate the entry costs of `tile` to its border, and return its node count."""
        graph = self._load_graph(tile)
        all_costs, _ = graph.run_dijkstra(self._entry_costs[tile])
        reached = np.flatnonzero(np.isfinite(all_costs))
        keys = graph.keys[reached]
        positions = graph.positions[reached]
        costs = all_costs[reached]
        end_distances = np.linalg.norm(positions[:, :2] - self._end, axis=1)
        approach = end_distances.min(), positions[end_distances.argmin()].tolist()
        self.closest_approach = min(self.closest_approach, approach)
        for goal in np.flatnonzero(np.isin(keys, self._goal_keys)):
            if costs[goal] < self._best_cost:
                self._best_cost = costs[goal]
                self.best_goal = tile, int(keys[goal])
        min_lengths = end_distances + np.linalg.norm(positions[:, :2] - self._start, axis=1)
        is_exit = ~graph.is_inside[reached] & (min_lengths <= self._max_length_m)
        self._add_entry_nodes(keys[is_exit], positions[is_exit], costs[is_exit], tile)
        return len(graph.keys)

    def _add_entry_nodes(
        self, keys: np.ndarray, positions: np.ndarray, costs: np.ndarray, previous_tile: Tile | None
    ) -> None:
        # A goal node is only near the end, so the heuristic is reduced to remain a lower bound.
        heuristics = np.linalg.norm(positions[:, :2] - self._end, axis=1) - 2 * MAX_PHOTO_DISTANCE_M
        for key, position, cost, heuristic in zip(
            keys.tolist(), positions, costs.tolist(), heuristics.tolist(), strict=True
        ):
            tile = get_tile(position)
            if cost < self._entry_costs[tile].get(key, math.inf):
                self._entry_costs[tile][key] = cost
                if previous_tile:
                    self._previous_tiles[key] = previous_tile
                entry = cost, heuristic
                self._open_tiles[tile] = min(self._open_tiles.get(tile, entry), entry, key=sum)


def _parse_location(text: str, option: str) -> tuple[float, float]:
    try:
        lat, lon = map(float, text.strip("()[] ").split(","))
    except ValueError:
        raise InputError(
            f"{option} must be LAT,LON in degrees, such as 37.5665,126.978, not {text!r}."
        ) from None
    if abs(lon) <= 90 < abs(lat) <= 180:
        raise InputError(f"{option} {text}: latitude and longitude look swapped. Write the latitude first.")
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise InputError(f"{option} {text} is not a latitude and a longitude in degrees.")
    return lat, lon
