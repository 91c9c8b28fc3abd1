"""The graph of the photographed streets on one tile of the map."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.recfunctions import repack_fields
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from stages.geometry.geodesy import LocalFrame
from stages.grounding.neighborhood import MAX_PHOTO_DISTANCE_M, NearbyPhotos, has_view_overlap, is_same_level
from stages.store.spatial_index import SpatialIndex

Tile = tuple[int, int]

JUNCTION_DISTANCE_M = 8.0
"""Passes that come this close to each other are on the same street or at a junction."""

TRAVEL_HFOV = 60
"""The nominal field of view in degrees, for testing whether a photo faces a direction of travel."""

_TILE_SIZE_M = 400.0
_LANE_TOLERANCE_M = 5.0  # A route may start or end on a pass that is this much farther than the nearest.
_BORDER_M = MAX_PHOTO_DISTANCE_M + _LANE_TOLERANCE_M  # around a tile; it contains the ends of all its edges
_MARGIN_M = _BORDER_M + 2 * MAX_PHOTO_DISTANCE_M  # includes the photos before and after each border node
_NODE_SPACING_M = 2.5
_KEYS_PER_PHOTO = 32  # more than the number of nodes between two photos
_NEIGHBOR_COUNT = 16

# Factors on the length of an edge.
_PASS_CHANGE_FACTOR = 3.0
_FACING_AWAY_FACTOR = 3.0


def get_tile(position: np.ndarray) -> Tile:
    """Return the tile of `position` (2 or 3,). A tile is centered on the origin, to suit short trips."""
    east, north = _to_tile_indices(position).tolist()
    return east, north


@dataclass(frozen=True, eq=False)
class StreetGraph:
    """Nodes a few meters apart along every pass. Edges start inside the tile, and may end outside it."""

    positions: np.ndarray  # (N, 3)
    keys: np.ndarray  # (N,) ascending; a node has the same key on every tile
    is_inside: np.ndarray  # (N,) whether the node is in the tile rather than in its border
    is_pass_end: np.ndarray  # (N,)
    has_successor: np.ndarray  # (N,) whether the next node continues the same pass
    photo_views: np.ndarray  # (N,) the `heading` and `hfov` of the node's photo
    look: float  # the camera's yaw from the direction of travel, in degrees

    @classmethod
    def from_index(cls, index: SpatialIndex, frame: LocalFrame, tile: Tile, look: float) -> Self:
        """Build the graph of `tile` in `frame` from the photos of `index`, for the camera yaw `look`."""
        center = np.array([*tile, 0]) * _TILE_SIZE_M
        lat, lon, _ = frame.to_geodetic(center)
        rows = index.find_rows(lat, lon, _TILE_SIZE_M / 2**0.5 + _MARGIN_M)
        photos = NearbyPhotos.from_index(index, rows, frame)
        is_connected = np.append(photos.is_connected_to_next(), False)[: len(photos)]
        vectors = (np.roll(photos.positions, -1, axis=0) - photos.positions) * is_connected[:, None]
        node_counts = np.ceil(np.linalg.norm(vectors, axis=1) / _NODE_SPACING_M).astype(int).clip(1)

        photo_indices = np.repeat(np.arange(len(photos)), node_counts)
        node_offsets = np.arange(len(photo_indices)) - (node_counts.cumsum() - node_counts)[photo_indices]
        fractions = node_offsets / node_counts[photo_indices]
        positions = photos.positions[photo_indices] + fractions[:, None] * vectors[photo_indices]
        keys = photos.entries["step"][photo_indices].astype(np.int64) * _KEYS_PER_PHOTO + node_offsets
        continues_pass = is_connected[photo_indices]
        is_selected = np.abs(positions - center)[:, :2].max(axis=1) <= _TILE_SIZE_M / 2 + _BORDER_M
        return cls(
            positions=positions[is_selected],
            keys=keys[is_selected],
            is_inside=(_to_tile_indices(positions[is_selected]) == tile).all(axis=1),
            is_pass_end=(~continues_pass | ~np.roll(continues_pass, 1))[is_selected],
            has_successor=(continues_pass & np.roll(is_selected, -1))[is_selected],
            photo_views=repack_fields(photos.entries[["heading", "hfov"]])[photo_indices[is_selected]],
            look=look,
        )

    def find_terminal_nodes(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and positions of the nodes where the nearest street's lanes pass `point` (2,)."""
        distances = np.linalg.norm(self.positions[:, :2] - point, axis=1)
        is_next_closer = self.has_successor & (distances > np.roll(distances, -1))
        is_local_minimum = ~is_next_closer & ~np.roll(self.has_successor & ~is_next_closer, 1)
        is_terminal = is_local_minimum & (distances <= distances.min() + _LANE_TOLERANCE_M)
        return self.keys[is_terminal], self.positions[is_terminal]

    def run_dijkstra(self, source_costs: Mapping[int, float]) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's cost (N,) and its predecessor or -1, given initial `source_costs` by key."""
        edges = self._edges
        node_count = len(self.keys)
        # An extra node leads to the sources. Its costs are raised by 1, since a zero would mean no edge.
        weights = np.append(edges.data, np.array(list(source_costs.values())) + 1)
        targets = np.append(edges.indices, np.searchsorted(self.keys, list(source_costs)))
        row_starts = np.append(edges.indptr, len(targets))
        graph = csr_array((weights, targets, row_starts), shape=(node_count + 1, node_count + 1))
        costs, predecessors = dijkstra(graph, indices=node_count, return_predecessors=True)
        return costs[:node_count] - 1, np.where(predecessors == node_count, -1, predecessors)[:node_count]

    def trace_path(self, key: int, source_costs: Mapping[int, float]) -> list[int]:
        """Return the node indices of the cheapest path from one of `source_costs` to the node `key`."""
        _, predecessors = self.run_dijkstra(source_costs)
        nodes = [int(np.searchsorted(self.keys, key))]
        while predecessors[nodes[-1]] >= 0:
            nodes.append(predecessors[nodes[-1]])
        return nodes[::-1]

    @cached_property
    def _edges(self) -> csr_array:
        """The (N, N) costs of the directed edges."""
        shape = len(self.keys), len(self.keys)
        nodes = np.flatnonzero(self.has_successor)
        pairs = np.concatenate([np.column_stack([nodes, nodes + 1]), self._find_junctions()])
        adjacency = csr_array((np.ones(len(pairs), bool), pairs.T), shape=shape)
        sources, targets = (adjacency + adjacency.T).nonzero()
        starts_inside = self.is_inside[sources]
        sources = sources[starts_inside]
        targets = targets[starts_inside]
        east, north, _ = (self.positions[targets] - self.positions[sources]).T
        follows_pass = (np.abs(targets - sources) == 1) & self.has_successor[np.minimum(sources, targets)]
        heading = np.degrees(np.arctan2(east, north)) + self.look
        is_facing = has_view_overlap(self.photo_views.take(sources), heading, TRAVEL_HFOV)
        costs = (np.hypot(east, north) + 1e-3) * np.where(follows_pass, 1, _PASS_CHANGE_FACTOR)
        costs *= np.where(is_facing, 1, _FACING_AWAY_FACTOR)
        return csr_array((costs, (sources, targets)), shape=shape)

    def _find_junctions(self) -> np.ndarray:
        """Return pairs (M, 2) of close nodes on one level. The end of a pass has a larger radius."""
        distances, neighbors = KDTree(self.positions).query(
            self.positions, _NEIGHBOR_COUNT, distance_upper_bound=MAX_PHOTO_DISTANCE_M
        )
        max_distances = np.where(self.is_pass_end, MAX_PHOTO_DISTANCE_M, JUNCTION_DISTANCE_M)
        sources, ranks = np.nonzero(distances <= max_distances[:, None])
        targets = neighbors[sources, ranks]
        return np.column_stack([sources, targets])[
            is_same_level(self.positions[targets] - self.positions[sources])
        ]


def _to_tile_indices(positions: np.ndarray) -> np.ndarray:
    return np.rint(positions[..., :2] / _TILE_SIZE_M).astype(int)
