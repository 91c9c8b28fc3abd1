"""Running Depth Anything 3 on each window, and georegistering its cameras and depth maps."""

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from stages.depth.da3.masking import create_unmasked_depth
from stages.depth.da3.views import (
    VIEWS_PER_PANORAMA,
    VIT_PATCH_SIZE,
    PinholeViews,
    extract_views,
    merge_view_depths,
    stack_views,
)
from stages.depth.pose_updates import PoseResult, PoseUpdater
from stages.depth.scripts.ipc import ArrayMessage
from stages.depth.settings import DepthSettings
from stages.depth.sfm.georegistration import (
    MAX_GPS_RESIDUAL_SIGMAS,
    ScalePrior,
    Sim3Alignment,
    align_to_priors,
    compute_geographic_poses,
    estimate_scale_from_height,
    get_alignment_failure_reason,
)
from stages.depth.sfm.gravity import estimate_up_vector
from stages.depth.sfm.intrinsics import CameraIntrinsics
from stages.depth.sfm.types import UP, SfmCameras, SfmImage
from stages.depth.subprocess_client import SubprocessClient, SubprocessExitError, start_subprocess
from stages.depth.window_tasks import WindowTask, reject_images, solve_stale_windows
from stages.errors import InputError
from stages.geometry.cameras import Camera
from stages.workers import Workers

_METRIC_MODEL_SIGMA = 0.1  # The relative error of the scale that a metric model predicts.
_MAX_VIEW_ROTATION_ERROR_DEG = 10.0
_PYTHON_HINT = "Set --da3-python to the interpreter in which Depth Anything 3 is installed."
_ISOLATED_REASON = "no other photo near it could be registered with it"
_INVALID_REASON = "Depth Anything 3 found no consistent camera and depth for it"

_server_stack = ExitStack()


@dataclass(frozen=True, eq=False)
class _PhotoPrediction:
    """The prediction for the V views of one photo, in the network's arbitrary frame and scale."""

    image: SfmImage
    views: PinholeViews
    rotations: np.ndarray  # (V, 3, 3) the photo's camera-to-world rotation according to each view
    position: np.ndarray  # (3,)
    focal: float  # Divided by the width of a view.
    z_depths: np.ndarray  # (V, h, w); inf for the sky
    confidences: np.ndarray  # (V, h, w) from 0 to 1

    @property
    def rotation(self) -> np.ndarray:
        return Rotation.from_matrix(self.rotations).mean().as_matrix()

    def sample_point_offsets(self) -> np.ndarray:
        """Return world vectors (M, 3) from the camera to a sample of the predicted points."""
        stride = VIT_PATCH_SIZE
        _, height, width = self.z_depths.shape
        z_depths = self.z_depths[:, ::stride, ::stride, None]
        rays = Camera(np.eye(3), np.zeros(3), width, height, self.views.hfov).compute_rays()[
            ::stride, ::stride
        ]
        points = rays / rays[..., 2:] * np.where(np.isfinite(z_depths), z_depths, 0)
        return np.einsum("vij,vyxj->vyxi", self.rotation @ self.views.rotations, points).reshape(-1, 3)

    def is_valid(self) -> bool:
        if not (np.isfinite(self.position).all() and self.focal > 0 and (self.z_depths > 0).all()):
            return False
        errors = Rotation.from_matrix(self.rotations @ self.rotation.T).magnitude()
        return bool(np.degrees(errors.max()) < _MAX_VIEW_ROTATION_ERROR_DEG)


def predict_poses_and_depth(updater: PoseUpdater, workers: Workers) -> None:
    """Store a pose with an unmasked depth map, or a failure reason, for every stale photo of `updater`."""
    photo_count = updater.settings.da3.views // (VIEWS_PER_PANORAMA if updater.photos.has_panoramas else 1)
    anchor_count = photo_count // 3
    try:
        solve_stale_windows(updater, _solve_window, photo_count - anchor_count, anchor_count, workers)
    finally:
        _stop_server()


@cache
def _start_server(python: Path, model: str) -> SubprocessClient:
    """The server keeps running for the next window, because loading the model takes longer than inference."""
    if not os.access(python, os.X_OK):
        raise InputError(f"{python} is not executable. {_PYTHON_HINT}")
    return _server_stack.enter_context(start_subprocess(python.absolute(), "run_da3", model))


def _stop_server() -> None:
    _start_server.cache_clear()
    _server_stack.close()


def _solve_window(task: WindowTask, settings: DepthSettings) -> dict[str, PoseResult]:
    python = settings.da3_python or Path(sys.executable)
    client = _start_server(python, settings.da3.model)
    images = task.load_images(settings.solver)
    photo_views = [extract_views(task.db, image, settings.da3.resolution) for image in images]
    batch, regions = stack_views(photo_views)
    try:
        response = client(images=batch)
    except SubprocessExitError as error:
        _stop_server()
        message = f"Depth Anything 3 ({settings.da3.model}) failed in {python}: {error}. {_PYTHON_HINT}"
        raise InputError(message) from error
    predictions = [
        _parse_prediction(response, image, views, region)
        for image, views, region in zip(images, photo_views, regions, strict=True)
    ]
    is_valid = np.array([prediction.is_valid() for prediction in predictions])
    results = reject_images([images[index] for index in np.flatnonzero(~is_valid)], _INVALID_REASON)
    predictions = [predictions[index] for index in np.flatnonzero(is_valid)]
    if len(predictions) < 2:
        return results | reject_images([prediction.image for prediction in predictions], _ISOLATED_REASON)
    pairs = (np.cumsum(is_valid) - 1)[task.pairs[is_valid[task.pairs].all(axis=1)]]
    return results | _register_predictions(predictions, pairs, bool(response["is_metric"]), task, settings)


def _parse_prediction(
    response: ArrayMessage, image: SfmImage, views: PinholeViews, region: tuple[slice, ...]
) -> _PhotoPrediction:
    view_slice = region[0]
    world_to_camera = response["world_to_camera"][view_slice].astype(float)
    rotations = world_to_camera[:, :, :3].swapaxes(1, 2)
    positions = -(rotations @ world_to_camera[:, :, 3:])[..., 0]
    z_depths = response["z_depth"][region].astype(np.float32)
    raw_confidences = response["confidence"][region].astype(np.float32)  # From 1 to infinity.
    return _PhotoPrediction(
        image=image,
        views=views,
        rotations=rotations @ views.rotations.swapaxes(1, 2),
        position=np.median(positions, axis=0),
        focal=float(np.median(response["focal"][view_slice])) / views.images.shape[2],
        z_depths=np.where(response["sky"][region], np.float32(np.inf), z_depths),
        confidences=1 - 1 / np.fmax(raw_confidences, 1),
    )


def _register_predictions(
    predictions: list[_PhotoPrediction],
    pairs: np.ndarray,
    is_metric: bool,
    task: WindowTask,
    settings: DepthSettings,
) -> dict[str, PoseResult]:
    images = [prediction.image for prediction in predictions]
    cameras, alignment, total_scale = _align_predictions(
        predictions, is_metric, settings.solver.camera_height_m
    )
    if reason := get_alignment_failure_reason(images, cameras, alignment):
        return reject_images(images, reason)
    frame = task.frame
    resolution = settings.da3.resolution
    poses = compute_geographic_poses(images, cameras, pairs, frame)
    results = {}
    for prediction, (pose, local_scale) in zip(predictions, poses, strict=True):
        is_panorama = prediction.image.intrinsics.is_panorama
        height, width = (
            (resolution * 3 // 2, resolution * 3) if is_panorama else prediction.z_depths.shape[1:]
        )
        camera = frame.create_camera(pose.geo, width, height, pose.hfov)
        if reason := _get_outlier_reason(prediction.image, camera):
            results[pose.id] = PoseResult(failure=reason)
            continue
        distance, confidence = merge_view_depths(
            prediction.views, prediction.z_depths, prediction.confidences, camera
        )
        depth = create_unmasked_depth(camera, distance * np.float32(total_scale * local_scale), confidence)
        results[pose.id] = PoseResult(pose=pose, scale_sigma=alignment.scale_sigma, depth=depth)
    return results


def _align_predictions(
    predictions: list[_PhotoPrediction], is_metric: bool, camera_height_m: float | None
) -> tuple[SfmCameras, Sim3Alignment, float]:
    """Return the aligned cameras, the final alignment, and the factor from the network's units to meters."""
    images = [prediction.image for prediction in predictions]
    cameras = SfmCameras(
        rotations=np.array([prediction.rotation for prediction in predictions]),
        positions=np.array([prediction.position for prediction in predictions]),
        intrinsics=[_estimate_intrinsics(image, predictions) for image in images],
    )
    initial = align_to_priors(images, cameras, estimate_up_vector(images, cameras))
    cameras = initial.transform_cameras(cameras)
    scale_prior: ScalePrior | None = ScalePrior(1 / initial.scale, _METRIC_MODEL_SIGMA)
    if not is_metric:
        offsets = np.vstack([prediction.sample_point_offsets() for prediction in predictions])
        scale_prior = estimate_scale_from_height(
            images, offsets @ initial.rotation.T * initial.scale, camera_height_m
        )
    alignment = align_to_priors(images, cameras, UP, scale_prior)
    return alignment.transform_cameras(cameras), alignment, initial.scale * alignment.scale


def _estimate_intrinsics(image: SfmImage, predictions: list[_PhotoPrediction]) -> CameraIntrinsics:
    """A perspective camera takes the predicted focal length, which the predicted depth and motion assume."""
    if image.photo.projection != "perspective":
        return image.intrinsics
    focals = [
        prediction.focal for prediction in predictions if prediction.image.camera_key == image.camera_key
    ]
    return replace(image.intrinsics, focal=float(np.median(focals)))


def _get_outlier_reason(image: SfmImage, camera: Camera) -> str | None:
    """The network predicts a pose for every image, even for one that shows another location."""
    residual = image.compute_gps_residual(camera.position)
    if residual < MAX_GPS_RESIDUAL_SIGMAS:
        return None
    return f"Depth Anything 3 puts it {residual * image.gps_sigma[0]:.0f} m from its GPS fix"
