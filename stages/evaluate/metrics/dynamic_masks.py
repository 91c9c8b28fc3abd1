"""Detectors of dynamic objects. Each maps an image (H, W, 3) uint8 to a mask of people and vehicles."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from stages.evaluate.metrics.registry import SAM3_MODEL_ID
from stages.model.loading.registry import load_cached_first
from stages.vision import DEFAULT_DETECTOR
from stages.vision.detr import DetrDetector
from stages.vision.pretrained import load_pretrained_model

MaskPredictor = Callable[[np.ndarray], np.ndarray]

_MIN_CONFIDENCE = 0.5
_SAM3_PROMPTS = ("pedestrian", "vehicle")
_DYNAMIC_COCO_CLASSES = slice(1, 9)  # Person, bicycle, car, motorcycle, airplane, bus, train and truck.
_DETR_LONG_SIDE = 832


def load_sam3(device: torch.device) -> MaskPredictor:
    """Load SAM3 onto `device`. Its masks are instance segmentations, as in the paper."""
    from transformers import Sam3Model, Sam3Processor

    processor = load_cached_first(Sam3Processor.from_pretrained, SAM3_MODEL_ID)
    network = load_pretrained_model(Sam3Model, SAM3_MODEL_ID).to(device)

    @torch.inference_mode()
    def predict_mask(rgb: np.ndarray) -> np.ndarray:
        mask = np.zeros(rgb.shape[:2], bool)
        for prompt in _SAM3_PROMPTS:
            outputs = network(**processor(images=rgb, text=prompt, return_tensors="pt").to(device))
            (instances,) = processor.post_process_instance_segmentation(
                outputs, threshold=_MIN_CONFIDENCE, target_sizes=[mask.shape]
            )
            for instance_mask in instances["masks"]:
                mask |= instance_mask.bool().cpu().numpy()
        return mask

    return predict_mask


def load_detr(device: torch.device) -> MaskPredictor:
    """Load DETR onto `device`. Its masks are bounding boxes."""
    detector = DetrDetector.load(DEFAULT_DETECTOR, device)

    def predict_mask(rgb: np.ndarray) -> np.ndarray:
        mask = np.zeros(rgb.shape[:2], bool)
        size = np.array(mask.shape[::-1])
        resized = cv2.resize(rgb, np.ceil(size * _DETR_LONG_SIDE / size.max()).astype(int).tolist())
        probabilities, boxes = detector.detect_objects(resized)
        is_dynamic = probabilities[:, _DYNAMIC_COCO_CLASSES].sum(-1) > _MIN_CONFIDENCE
        for min_corner, max_corner in boxes[is_dynamic] * size:
            min_x, min_y = np.floor(min_corner).astype(int)
            max_x, max_y = np.ceil(max_corner).astype(int)
            mask[min_y:max_y, min_x:max_x] = True
        return mask

    return predict_mask
