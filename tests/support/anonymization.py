"""A mock detector, and images on which blurring can be measured."""

import cv2
import numpy as np

COCO_CLASS_COUNT = 92
FULL_FRAME_PERSON = np.eye(COCO_CLASS_COUNT)[[1]], np.array([[[0, 0], [1, 1]]])
NO_DETECTIONS = np.zeros((0, COCO_CLASS_COUNT)), np.zeros((0, 2, 2))


def make_noise_image(height, width):
    return np.random.default_rng(0).integers(0, 200, (height, width, 3), np.uint8)


def compute_gradient(rgb):
    """Return the absolute difference in gray levels between each pixel and its left neighbor."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(int)
    return np.abs(np.diff(gray, axis=1, prepend=gray[:, :1]))


def patch_detector(monkeypatch, detections=FULL_FRAME_PERSON):
    """Replace the detector by one that always returns `detections`. Return the list of its inputs."""
    inputs = []

    def detect_objects(rgb):
        inputs.append(rgb)
        return detections

    monkeypatch.setattr("stages.anonymization.pipeline.load_networks", lambda name: (detect_objects, None))
    return inputs
