"""Per-frame scores of one test case."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched, pairwise

import numpy as np

from stages.evaluate.aggregation import Scores, ScoreSeries
from stages.evaluate.cases import EvaluationCase, GroundTruth
from stages.evaluate.metrics.image import compute_flicker, compute_psnr, compute_ssim, resize_for_flow
from stages.evaluate.metrics.pose import CameraLocalizer, compute_relative_errors, compute_rotation_error
from stages.evaluate.metrics.registry import FEATURE_DIMENSIONS, MASKED_METRICS, get_frames_per_sample
from stages.evaluate.metrics.suite import MetricSuite
from stages.utils.threading import get_thread_count, map_in_threads

Frames = Sequence[np.ndarray]  # Each is (H, W, 3) uint8.
FrameValues = dict[str, dict[int, float]]  # By metric, and then by frame index.

_BATCH_SIZE = 16
_VIDEO_POSE_STRIDE = 4  # Every 4th frame of a true video is localized.
_MIN_REGION_FRACTION = 0.001  # Of a frame. The PSNR of a smaller region is mostly noise.
_MASKED_COLOR = np.uint8(128)


class CaseScorer:
    """Compares frames with the `targets` of `case`. Results that depend only on the targets are cached."""

    def __init__(self, case: EvaluationCase, targets: Sequence[GroundTruth], suite: MetricSuite) -> None:
        self._case = case
        self._suite = suite
        self._targets = dict(zip(case.scored_indices, targets, strict=True))
        self._pose_indices = case.scored_indices[:: _VIDEO_POSE_STRIDE if case.has_true_video else 1]
        self._localizer = CameraLocalizer(
            [case.cameras[index] for index in self._pose_indices],
            [self._targets[index] for index in self._pose_indices],
        )
        self._true_features: dict[str, np.ndarray] = {}

    def score_frames(self, frames: Frames) -> Scores:
        """Return every metric of the suite for `frames`, which has one image per camera."""
        targets = self._targets.items()
        values: FrameValues = {
            "psnr": {index: compute_psnr(frames[index], target.rgb) for index, target in targets},
            "ssim": {index: compute_ssim(frames[index], target.rgb) for index, target in targets},
        }
        values |= self._score_regions(frames)
        if self._suite.mask_source:
            values |= self._score_static_pixels(frames)
        if "pose" in self._suite.metric_names:
            values |= self._score_poses(frames)
        scores = self._create_series(values) | self.score_without_reference(frames)
        for name in FEATURE_DIMENSIONS:
            if name in self._suite.metric_names and len(targets) >= get_frames_per_sample(name):
                scores[name] = self._create_feature_series(name, frames)
        return scores

    def score_without_reference(self, frames: Frames) -> Scores:
        """Return the metrics of `frames` that need no ground truth."""
        values: FrameValues = {}
        if "flicker" in self._suite.metric_names:
            thread_count = get_thread_count()
            frame_pairs = pairwise(map(resize_for_flow, frames))
            flickers = map_in_threads(compute_flicker, frame_pairs, thread_count, buffer_size=thread_count)
            values["flicker"] = dict(enumerate(flickers, 1))
        if "imaging" in self._suite.metric_names:
            values["imaging"] = dict(enumerate(self._run_network("imaging", frames).tolist()))
        return self._create_series(values)

    def _create_series(self, values: FrameValues) -> Scores:
        return {
            name: ScoreSeries(self._case.arc_lengths_m[list(by_frame)], np.array(list(by_frame.values())))
            for name, by_frame in values.items()
            if by_frame
        }

    def _score_regions(self, frames: Frames) -> FrameValues:
        """Return the PSNR on the moving objects of the ground truth, and on all other pixels."""
        values: FrameValues = {"psnr_static": {}, "psnr_moving": {}}
        for index, target in self._targets.items():
            if target.moving_mask is None:
                continue
            for name, mask in ("psnr_static", ~target.moving_mask), ("psnr_moving", target.moving_mask):
                if np.count_nonzero(mask) >= _MIN_REGION_FRACTION * mask.size:
                    values[name][index] = compute_psnr(frames[index], target.rgb, mask)
        return values

    @cached_property
    def _true_static_masks(self) -> dict[int, np.ndarray]:
        masks = {}
        for index, target in self._targets.items():
            mask = target.geometry.valid_mask
            if target.geometry.dynamic_mask is not None:
                mask = mask & ~target.geometry.dynamic_mask
            masks[index] = self._suite.remove_dynamic_objects(mask, target.rgb)
        return masks

    def _score_static_pixels(self, frames: Frames) -> FrameValues:
        values: FrameValues = {name: {} for name in MASKED_METRICS if name in self._suite.metric_names}
        for index, true_mask in self._true_static_masks.items():
            images = frames[index], self._targets[index].rgb
            mask = self._suite.remove_dynamic_objects(true_mask, frames[index])
            if not mask.any():
                continue
            if "mpsnr" in values:
                values["mpsnr"][index] = compute_psnr(*images, mask)
            if "mlpips" in values:
                # Both images are filled, or the wide receptive fields would spread a car beyond its mask.
                filled_images = [np.where(mask[..., None], rgb, _MASKED_COLOR) for rgb in images]
                values["mlpips"][index] = float(self._suite.get_network("mlpips")(filled_images)[mask].mean())
        return values

    def _score_poses(self, frames: Frames) -> FrameValues:
        expected = self._case.cameras
        estimated = {
            index: camera
            for target_index, index in enumerate(self._pose_indices)
            if (camera := self._localizer.estimate_camera(frames[index], target_index))
        }
        rot_err, trans_err = compute_relative_errors(estimated if self._case.fps else {}, expected)
        return {
            "rot_err": rot_err,
            "trans_err": trans_err,
            "rotation_deg": {
                index: compute_rotation_error(camera.rotation, expected[index].rotation)
                for index, camera in estimated.items()
            },
            "translation_m": {
                index: float(np.linalg.norm(camera.position - expected[index].position))
                for index, camera in estimated.items()
            },
            "posed": {index: float(index in estimated) for index in self._pose_indices},
        }

    def _create_feature_series(self, name: str, frames: Frames) -> ScoreSeries:
        scored_indices = self._case.scored_indices
        features = self._extract_features(name, [frames[index] for index in scored_indices])
        if name not in self._true_features:
            true_images = [target.rgb for target in self._targets.values()]
            self._true_features[name] = self._extract_features(name, true_images)
        sample_length = get_frames_per_sample(name)
        center_indices = scored_indices[sample_length // 2 :: sample_length][: len(features)]
        return ScoreSeries(self._case.arc_lengths_m[center_indices], features, self._true_features[name])

    def _extract_features(self, name: str, frames: Frames) -> np.ndarray:
        sample_length = get_frames_per_sample(name)
        if sample_length == 1:
            return self._run_network(name, frames)
        return self._run_network(name, frames[: len(frames) // sample_length * sample_length], sample_length)

    def _run_network(self, name: str, frames: Frames, batch_size: int = _BATCH_SIZE) -> np.ndarray:
        network = self._suite.get_network(name)
        return np.concatenate([network(batch) for batch in batched(frames, batch_size)])
