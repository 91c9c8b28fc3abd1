"""Initial cameras from the view graph: rotation averaging, baseline estimation and translation averaging."""

from collections import defaultdict
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from stages.depth.sfm.types import SfmImage, TwoViewGeometry, normalize_vectors, stack_image_pairs

_MAX_ROTATION_ERROR_DEG = 4.0
_MAX_DIRECTION_ERROR_DEG = 12
_MAX_TRANSLATION_ERROR_M = 0.3
_UNKNOWN_BASELINE_SIGMA_M = 20.0


def average_rotations(image_count: int, edges: list[TwoViewGeometry]) -> tuple[np.ndarray, np.ndarray]:
    """Return rotations (N, 3, 3) relative to the first image, and the inlier mask (L,) of `edges`.

    The edges must connect all `image_count` images.
    """
    first, second = stack_image_pairs(edges).T
    relative_rotations = np.array([edge.rotation for edge in edges])
    rotations = _initialize_from_spanning_tree(image_count, edges)
    sigmas = np.radians(5 / np.sqrt([len(edge.matches) for edge in edges]))
    system = sparse.vstack([_build_incidence_matrix(first, second, image_count), sparse.eye(1, image_count)])
    for _ in range(10):
        loop_rotations = rotations[first] @ relative_rotations @ rotations[second].swapaxes(1, 2)
        residuals = Rotation.from_matrix(loop_rotations).as_rotvec()
        weights = 1 / (sigmas**2 + np.square(residuals).sum(axis=1))
        deltas = _solve_least_squares(system, np.vstack([residuals, np.zeros(3)]), np.append(weights, 1e4))
        rotations = Rotation.from_rotvec(deltas).as_matrix() @ rotations
    return rotations, np.degrees(np.linalg.norm(residuals, axis=1)) < _MAX_ROTATION_ERROR_DEG


def _initialize_from_spanning_tree(image_count: int, edges: list[TwoViewGeometry]) -> np.ndarray:
    """Chain the rotations of the edges with the most matches and the most cycle-consistent triplets."""
    relative: list[dict[int, np.ndarray]] = [{} for _ in range(image_count)]
    for edge in edges:
        relative[edge.first][edge.second] = edge.rotation
        relative[edge.second][edge.first] = edge.rotation.T
    min_trace = 1 + 2 * np.cos(np.radians(_MAX_ROTATION_ERROR_DEG))
    costs = []
    for edge in edges:
        triplet_count = sum(
            np.trace(edge.rotation @ relative[edge.second][third] @ relative[third][edge.first]) > min_trace
            for third in relative[edge.first].keys() & relative[edge.second].keys()
        )
        costs.append(1 / (len(edge.matches) * (1 + triplet_count)))
    graph = sparse.csr_matrix((costs, tuple(stack_image_pairs(edges).T)), shape=(image_count, image_count))
    order, parents = breadth_first_order(minimum_spanning_tree(graph), 0, directed=False)
    rotations = np.tile(np.eye(3), (image_count, 1, 1))
    for index in order[1:]:
        rotations[index] = rotations[parents[index]] @ relative[parents[index]][index]
    return rotations


def average_translations(
    images: list[SfmImage], edges: list[TwoViewGeometry], rotations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions (N, 3), roughly in meters, and the inlier mask (L,) of `edges`.

    The positions are in the world coordinates of the camera-to-world `rotations` (N, 3, 3).
    """
    first, second = stack_image_pairs(edges).T
    directions = np.einsum("lij,lj->li", rotations[first], [edge.direction for edge in edges])
    has_baseline = directions.any(axis=1)
    baselines = np.zeros(len(edges))
    baselines[has_baseline] = _estimate_baselines(images, [edge for edge in edges if edge.has_baseline])
    # Matches between identical houses in a row make a long baseline look short, and therefore too precise.
    max_baselines = np.maximum(baselines, _compute_prior_distances(images, edges) * has_baseline)
    sigmas = (max_baselines + 0.5) * 0.3 / np.sqrt([len(edge.matches) for edge in edges])
    is_unknown = ~has_baseline & ~np.array([edge.is_stationary for edge in edges])
    sigmas[is_unknown] = _UNKNOWN_BASELINE_SIGMA_M
    system = sparse.vstack([_build_incidence_matrix(first, second, len(images)), sparse.eye(1, len(images))])
    measured = directions * baselines[:, None]
    positions = _solve_robust_least_squares(system, np.vstack([measured, np.zeros(3)]), np.append(sigmas, 1))
    solved = positions[second] - positions[first]
    cosines = (normalize_vectors(solved) * directions).sum(axis=1)
    is_parallel = cosines > np.cos(np.radians(_MAX_DIRECTION_ERROR_DEG))
    is_close = np.linalg.norm(solved - measured, axis=1) < _MAX_TRANSLATION_ERROR_M
    return positions, is_parallel | is_unknown | is_close


def _estimate_baselines(images: list[SfmImage], edges: list[TwoViewGeometry]) -> np.ndarray:
    """Return the baselines (L,) in meters, from their pairwise ratios and the GPS distances."""
    first, second = stack_image_pairs(edges).T
    image_sigmas = np.array([image.prior_sigma[0] for image in images])
    prior_sigmas = np.hypot(image_sigmas[first], image_sigmas[second]) + 0.1
    priors = np.maximum(_compute_prior_distances(images, edges), prior_sigmas / 2)
    first_edges, second_edges, log_ratios, ratio_sigmas = _measure_baseline_ratios(images, edges).T
    ratio_matrix = _build_incidence_matrix(first_edges.astype(int), second_edges.astype(int), len(edges))
    system = sparse.vstack([ratio_matrix, sparse.eye(len(edges))])
    targets = np.r_[log_ratios, np.log(priors)][:, None]
    sigmas = np.r_[ratio_sigmas, 2 * prior_sigmas / priors]
    return np.exp(_solve_robust_least_squares(system, targets, sigmas)[:, 0])


def _measure_baseline_ratios(images: list[SfmImage], edges: list[TwoViewGeometry]) -> np.ndarray:
    """Return rows (R, 4) of two edge indices, the log ratio of their baselines and its standard deviation.

    Two edges of one image triangulate some of the same keypoints, each in units of its own baseline.
    """
    log_depths_by_image = defaultdict(list)
    for edge_index, edge in enumerate(edges):
        for column, image_index in enumerate((edge.first, edge.second)):
            log_depths = np.full(len(images[image_index].features.keypoints), np.nan)
            log_depths[edge.matches[:, column]] = np.log(edge.depths[:, column])
            log_depths_by_image[image_index].append((edge_index, log_depths))
    rows = []
    for image_edges in log_depths_by_image.values():
        for (first_edge, first_depths), (second_edge, second_depths) in combinations(image_edges, 2):
            differences = first_depths - second_depths
            differences = differences[np.isfinite(differences)]
            if len(differences) >= 4:
                median = np.median(differences)
                deviation = np.median(np.abs(differences - median))
                sigma = 0.005 + (0.05 + 3 * deviation) / np.sqrt(len(differences))
                rows.append((first_edge, second_edge, median, sigma))
    return np.array(rows).reshape(-1, 4)


def _compute_prior_distances(images: list[SfmImage], edges: list[TwoViewGeometry]) -> np.ndarray:
    """Return the horizontal distances (L,) in meters between the prior positions of each edge."""
    offsets = (images[edge.first].prior_position - images[edge.second].prior_position for edge in edges)
    return np.array([np.linalg.norm(offset[:2]) for offset in offsets])


def _build_incidence_matrix(first: np.ndarray, second: np.ndarray, node_count: int) -> sparse.csr_matrix:
    """Return the matrix that maps x (node_count,) to x[second] - x[first]."""
    identity = sparse.eye(node_count, format="csr")
    return identity[second] - identity[first]


def _solve_least_squares(system: sparse.spmatrix, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = system.T @ sparse.diags(weights)
    return spsolve((weighted @ system).tocsc(), weighted @ targets).reshape(-1, targets.shape[1])


def _solve_robust_least_squares(
    system: sparse.spmatrix, targets: np.ndarray, sigmas: np.ndarray
) -> np.ndarray:
    """Run IRLS with an L1 loss, which is convex, and then with a Cauchy loss, which ignores outliers."""
    squared_residuals = np.zeros(len(sigmas))
    for exponent in [0.5] * 15 + [1.0] * 8:
        solution = _solve_least_squares(
            system, targets, 1 / (sigmas**2 * (1 + squared_residuals) ** exponent)
        )
        squared_residuals = np.square(system @ solution - targets).sum(axis=1) / sigmas**2
    return solution
