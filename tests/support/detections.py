"""Mock networks that find objects by color, and segment each as its box."""

import cv2
import numpy as np

from stages.vision.segmentation import BoxMask
from tests.support.anonymization import COCO_CLASS_COUNT

PERSON, CAR, BICYCLE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def detect_colors(rgb):
    """Classify saturated red as a person, green as a car and blue as a bicycle, from 30 pixels in height."""
    probabilities = []
    boxes = []
    for channel, coco_id in (0, 1), (1, 3), (2, 2):
        stats = cv2.connectedComponentsWithStats((rgb[..., channel] > 220).view(np.uint8))[2][1:]
        for left, top, width, height, _ in stats[stats[:, 3] >= 30]:
            probabilities.append(np.eye(COCO_CLASS_COUNT)[coco_id])
            boxes.append([(left, top), (left + width, top + height)])
    return np.reshape(probabilities, (-1, COCO_CLASS_COUNT)), np.reshape(boxes, (-1, 2, 2)) / rgb.shape[1::-1]


class RectangleSegmenter:
    def segment_boxes(self, rgb, boxes, shape_classes, is_panorama):
        return [BoxMask(np.rint(box).astype(int), np.ones((2, 2), np.float32)) for box in boxes]


def patch_networks(monkeypatch):
    """Replace the detector, plate network and segmenter in this process. Return the detector's inputs."""
    inputs = []

    def detect_objects(rgb):
        inputs.append(rgb)
        return detect_colors(rgb)

    networks = detect_objects, lambda gray: np.zeros((1, 1), np.float32)
    monkeypatch.setattr("stages.anonymization.pipeline.load_networks", lambda name: networks)
    monkeypatch.setattr("stages.instances.pipeline.get_segmenter", lambda name: RectangleSegmenter())
    return inputs
