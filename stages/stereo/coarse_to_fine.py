"""The depth of one reference image: a photometric coarse pass, then a geometrically consistent fine pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.cameras import Camera, DepthMap
from stages.geometry.geodesy import LocalFrame
from stages.stereo.ground_plane import CANDIDATE_HEIGHTS_M, fit_ground_plane
from stages.stereo.inputs import StereoImage
from stages.stereo.matching_cost import compute_costs
from stages.stereo.monocular import DepthPredictor, predict_metric_distance
from stages.stereo.patches import PatchGrid, compute_grid_rays, extract_patches, project_to_grid
from stages.stereo.patchmatch import MAX_DEPTH_M, MIN_DEPTH_M, run_patchmatch
from stages.stereo.source_views import PackedSources, attach_depths, pack_sources, resize_mask
from stages.stereo.upsampling import upsample_planes


class _PyramidLevel(NamedTuple):
    downscale: int
    sweep_count: int
    random_proposal_count: int


# The coarse pass is downscaled further, so that its last level has a focal length near _COARSE_FOCAL_PX.
_COARSE_LEVELS = (_PyramidLevel(4, 4, 32), _PyramidLevel(2, 4, 16), _PyramidLevel(1, 4, 6))
_FINE_LEVELS = (_PyramidLevel(2, 3, 2), _PyramidLevel(1, 2, 0))
_COARSE_FOCAL_PX = 250
_DEFAULT_WALL_OFFSET_M = 8.0  # The lateral distance of a wall on a side where none was matched.


@dataclass(frozen=True, eq=False)
class CoarseEstimate:
    """The result of the coarse pass."""

    depth: DepthMap  # Smaller than the final map.
    planes: np.ndarray  # (rows, columns, 3)
    ground_margin: float  # The cost margin of the ground plane; see fit_ground_plane.
    exposures: np.ndarray  # (S, 3), as in PackedSources.


@dataclass(frozen=True, eq=False)
class StereoProblem:
    """A reference image with its S source views. `build_stereo_problem` creates it.

    Vectors and points are in the camera coordinates of the reference.
    """

    reference: StereoImage
    camera: Camera
    source_images: Sequence[StereoImage]
    source_cameras: Sequence[Camera]
    sources: PackedSources
    sparse_points: np.ndarray  # (N, 3)
    up: np.ndarray  # (3,) unit
    forward: np.ndarray  # (3,) unit, along the street
    lateral: np.ndarray  # (3,) unit, across the street

    def run_coarse_pass(self, heights_m: np.ndarray = CANDIDATE_HEIGHTS_M) -> CoarseEstimate:
        """Estimate the ground, the exposures and low-resolution depth, trying camera heights `heights_m`."""
        base_downscale = max(2, round(self.camera.focal / _COARSE_FOCAL_PX))
        grids = [self._extract_patches(base_downscale * level.downscale) for level in _COARSE_LEVELS]
        sources = self.sources
        ground, margin = fit_ground_plane(grids[-1], sources, self.up, self.forward, heights_m)
        planes = np.zeros((1, 1, 3), np.float32)
        for patches, level in zip(grids, _COARSE_LEVELS, strict=True):
            planes = self._optimize_planes(patches, sources, ground, [planes], level)
            if patches is grids[0]:
                sources = sources._replace(exposures=self._estimate_exposures(patches, planes))
        depth = self._compute_depth_map(patches, sources, planes, ground, base_downscale)
        return CoarseEstimate(depth=depth, planes=planes, ground_margin=margin, exposures=sources.exposures)

    def run_fine_pass(self, coarse: CoarseEstimate, source_estimates: Sequence[CoarseEstimate]) -> DepthMap:
        """Refine `coarse` to full resolution, consistently with the `source_estimates` of the S sources."""
        sources = self.sources._replace(exposures=coarse.exposures)
        sources = attach_depths(sources, [estimate.depth for estimate in source_estimates])
        ground = coarse.depth.ground
        planes = coarse.planes
        propagated = [
            self._reproject_planes(camera, estimate.planes, planes.shape[:2])
            for camera, estimate in zip(self.source_cameras, source_estimates, strict=True)
        ]
        is_covisible = _find_covisible_cells(propagated, (planes != 0).sum(-1) > 0) | self.camera.is_panorama
        if not is_covisible.all():
            extrapolated = self._extrapolate_street(planes * is_covisible[..., None], ground)
            planes = np.where(is_covisible[..., None], planes, extrapolated)
        for level in _FINE_LEVELS:
            patches = self._extract_patches(level.downscale)
            resized = resize_mask(is_covisible, *patches.index_map.shape[::-1])
            patches.is_covisible[:] = resized[patches.index_map >= 0]
            planes = self._optimize_planes(patches, sources, ground, [planes, *propagated], level)
            propagated = []
        return self._compute_depth_map(patches, sources, planes, ground, 1)

    def predict_monocular_depth(self, coarse: CoarseEstimate, predictor: DepthPredictor) -> DepthMap:
        """Return the depth from `predictor`, scaled to the sparse points or else to the `coarse` depth."""
        depth = coarse.depth
        is_confident = (depth.confidence > 0.7) & (depth.distance < 50)
        rays = compute_grid_rays(self.camera, *is_confident.shape[::-1])
        stereo_points = rays[is_confident] * depth.distance[is_confident][:, None]
        distance = predict_metric_distance(
            predictor, self.camera, self.reference.rgb, self.sparse_points, stereo_points
        )
        return self.reference.compose_depth_map(
            rays=self.camera.compute_rays(),
            distance=distance.clip(MIN_DEPTH_M, MAX_DEPTH_M),
            confidence=np.full_like(distance, 0.5),
            ground=depth.ground,
        )

    def _extract_patches(self, downscale: float) -> PatchGrid:
        image = self.reference
        return extract_patches(self.camera, image.ycrcb, image.scene_mask, image.valid_mask, downscale)

    def _optimize_planes(
        self,
        patches: PatchGrid,
        sources: PackedSources,
        ground: np.ndarray,
        initial_grids: list[np.ndarray],
        level: _PyramidLevel,
    ) -> np.ndarray:
        """Return a plane per cell (rows, columns, 3), starting from grids of planes of any size.

        The first grid is the depth prior of the patches that are not covisible.
        """
        shape = patches.index_map.shape
        has_patch = patches.index_map >= 0
        street_axes = np.array(
            [-ground[:3] / ground[3], self.up, np.cross(self.up, self.lateral), self.lateral], np.float32
        )
        initial_planes = [
            cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)[has_patch]
            for grid in initial_grids
        ]
        prior_inverse_depths = np.where(
            patches.is_covisible,
            self._rasterize_sparse_points(shape)[has_patch],
            (initial_planes[0] * patches.rays).sum(1),
        )
        planes = np.zeros((*shape, 3), np.float32)
        planes[has_patch] = run_patchmatch(
            patches,
            sources,
            street_axes,
            np.stack(initial_planes, 1),
            prior_inverse_depths,
            level.sweep_count,
            level.random_proposal_count,
        )
        return planes

    def _extrapolate_street(self, planes: np.ndarray, ground: np.ndarray) -> np.ndarray:
        """Return planes (rows, columns, 3) of the ground and two walls at the median offsets in `planes`."""
        rays = compute_grid_rays(self.camera, *planes.shape[1::-1])
        ground_plane = -ground[:3] / ground[3]
        inverse_depths = (planes * rays).sum(-1)
        lateral = rays @ self.lateral
        is_wall = (inverse_depths > 1 / 40) & (rays @ ground_plane < 0)
        walls = np.zeros_like(planes)
        for sign in 1, -1:
            is_on_side = lateral * sign >= 0
            offsets_m = np.abs(lateral[is_on_side & is_wall]) / inverse_depths[is_on_side & is_wall]
            offset_m = max(np.median(offsets_m), 1) if len(offsets_m) > 20 else _DEFAULT_WALL_OFFSET_M
            walls[is_on_side] = sign * self.lateral / offset_m
        is_wall_nearer = ((walls - ground_plane) * rays).sum(-1, keepdims=True) > 0
        return np.where(is_wall_nearer, walls, ground_plane).astype(np.float32)

    def _estimate_exposures(self, patches: PatchGrid, planes: np.ndarray) -> np.ndarray:
        """Return the exposures (S, 3), as in PackedSources, from the colors that `planes` put together."""
        points = patches.rays / (planes[patches.index_map >= 0] * patches.rays).sum(1, keepdims=True)
        world_points = points @ self.camera.rotation.T + self.camera.position
        exposures = self.sources.exposures.copy()
        for exposure, camera, image in zip(exposures, self.source_cameras, self.source_images, strict=True):
            size = max(1, camera.width // 12), max(1, camera.height // 12)
            source_points = (world_points - camera.position) @ camera.rotation
            is_inside, cells = project_to_grid(camera, source_points, size[::-1])
            is_scene = resize_mask(image.scene_mask, *size)[cells]
            reference_colors = patches.colors[is_inside][is_scene]
            source_colors = cv2.resize(image.ycrcb, size, interpolation=cv2.INTER_AREA)[cells][is_scene]
            if len(reference_colors) >= 16:
                exposure[0] = np.median((source_colors[:, 0] + 1.0) / (reference_colors[:, 0] + 1))
                exposure[1:] = np.median(source_colors[:, 1:] - reference_colors[:, 1:], axis=0)
        return exposures

    def _rasterize_sparse_points(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the inverse distance of a sparse point in each cell of a grid of `shape`, or 0."""
        inverse_depths = np.zeros(shape, np.float32)
        is_inside, cells = project_to_grid(self.camera, self.sparse_points, shape)
        inverse_depths[cells] = 1 / np.linalg.norm(self.sparse_points[is_inside], axis=1)
        return inverse_depths

    def _reproject_planes(
        self, source: Camera, source_planes: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        """Return a source's planes on a reference grid (*shape, 3), with the nearest one in each cell."""
        rays = compute_grid_rays(source, *source_planes.shape[1::-1])
        inverse_depths = (source_planes * rays).sum(-1)
        has_plane = inverse_depths > 0
        rotation = self.camera.rotation.T @ source.rotation
        translation = (source.position - self.camera.position) @ self.camera.rotation
        points = (rays[has_plane] / inverse_depths[has_plane][:, None]) @ rotation.T + translation
        planes = source_planes[has_plane] @ rotation.T
        planes /= np.maximum(1 + planes @ translation, 1e-3)[:, None]
        far_to_near = np.argsort(-np.linalg.norm(points, axis=1))
        is_inside, cells = project_to_grid(self.camera, points[far_to_near], shape)
        reprojected = np.zeros((*shape, 3), np.float32)
        reprojected[cells] = planes[far_to_near][is_inside]
        return reprojected

    def _compute_depth_map(
        self, patches: PatchGrid, sources: PackedSources, grid: np.ndarray, ground: np.ndarray, downscale: int
    ) -> DepthMap:
        planes = grid[patches.index_map >= 0]
        costs = compute_costs(patches, np.arange(len(planes)), sources, planes)
        patch_confidences = np.clip((0.76 * patches.texturedness + 0.15 - costs) / 0.475, 0, 1)
        size = max(1, self.camera.width // downscale), max(1, self.camera.height // downscale)
        rays = compute_grid_rays(self.camera, *size)
        image = cv2.resize(self.reference.ycrcb, size, interpolation=cv2.INTER_AREA)
        scene_mask = resize_mask(self.reference.scene_mask, *size)
        distance, confidence = upsample_planes(patches, planes, patch_confidences, image, rays, scene_mask)
        return self.reference.compose_depth_map(rays, distance, confidence, ground)


def build_stereo_problem(
    reference: StereoImage, source_images: Sequence[StereoImage], sparse_points: np.ndarray
) -> StereoProblem:
    """Set up the matching of `reference`. `sparse_points` (N, 3) are in its camera coordinates, in meters."""
    frame = LocalFrame(reference.pose.lat, reference.pose.lon)
    camera = reference.create_camera(frame)
    source_cameras = [image.create_camera(frame) for image in source_images]
    up = camera.rotation[2]
    forward = _estimate_travel_direction(camera, source_cameras)
    lateral = np.cross(forward, up)
    return StereoProblem(
        reference=reference,
        camera=camera,
        source_images=source_images,
        source_cameras=source_cameras,
        sources=pack_sources(camera, source_cameras, [image.pyramid for image in source_images]),
        sparse_points=sparse_points,
        up=up,
        forward=forward,
        lateral=lateral / np.linalg.norm(lateral),
    )


def _find_covisible_cells(reprojected_planes: Sequence[np.ndarray], scene_mask: np.ndarray) -> np.ndarray:
    """Return the cells that the sources' surfaces project to, or all cells if those cover most of the scene.

    A few gaps result from errors in the sources. Many gaps mean that the photo is the first of a sequence.
    """
    coverage = np.zeros(scene_mask.shape, np.uint8)
    for planes in reprojected_planes:
        coverage |= planes.any(-1)
    is_covered = cv2.morphologyEx(coverage, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)).view(bool)
    return is_covered | ((scene_mask & ~is_covered).sum() < 0.25 * scene_mask.sum())


def _estimate_travel_direction(camera: Camera, source_cameras: Sequence[Camera]) -> np.ndarray:
    """Return the unit direction of the line through the nearest sources, with a slope of at most 25%."""
    if source_cameras:
        offsets = np.array([source.position - camera.position for source in source_cameras])
        direction = np.linalg.svd(offsets / np.square(offsets).sum(1, keepdims=True))[2][0]
    else:
        direction = camera.forward
    heading = np.arctan2(direction[0], direction[1])
    slope = np.clip(direction[2], -0.25, 0.25) * bool(source_cameras)
    return np.array([np.sin(heading), np.cos(heading), slope]) @ camera.rotation / np.hypot(1, slope)
