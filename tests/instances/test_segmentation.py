"""The bundled mask network on exact ground truth, and the mosaic that SAM sees."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from stages.geometry.instances import CATEGORIES
from stages.instances.labeling import label_objects
from stages.instances.proposals import Part, Proposal
from stages.synth import City
from stages.vision.segmentation import MaskNetwork, SamSegmenter, crop_region


@pytest.mark.slow
def test_bundled_network_matches_exact_masks_of_unseen_city():
    city = City(seed=3)
    network = MaskNetwork.load_bundled()
    scores = {"car": [], "person": []}
    for traffic, turn in enumerate([0, 35, 180, -35, 150, 20]):
        frame = city.render(city.camera(40, 960, 400, 70, turn=turn), traffic=traffic)
        for label, index in enumerate(frame.instances.categories, 1):
            expected = frame.instances.labels == label
            left, top, width, height = cv2.boundingRect(expected.view(np.uint8))
            if height >= 24 and expected.sum() > 0.4 * width * height:
                category = CATEGORIES[index]
                box = np.array([left, top, left + width, top + height], float)
                proposal = Proposal(category, 1.0, (Part(box, "vehicle" if category == "car" else category),))
                actual = label_objects(network, frame.rgb, [proposal], None, False).labels > 0
                iou = (actual & expected).sum() / (actual | expected).sum()
                scores[category].append((iou, expected.sum() / (width * height)))
    for category, min_iou in ("car", 0.88), ("person", 0.78):
        iou, box_iou = np.mean(scores[category], axis=0)
        assert iou > min_iou and iou > box_iou + 0.08


@pytest.mark.parametrize(("is_panorama", "expected"), [(False, [0, 0, 1, 2]), (True, [7, 8, 1, 2])])
def test_crop_beyond_border_is_padded_or_wrapped(is_panorama, expected):
    image = np.tile(np.arange(1, 9, dtype=np.uint8), (3, 1))
    crop = crop_region(image, np.array([-2, -1, 2, 3]), 4, is_panorama)
    assert crop.tolist() == [[0] * 4, *[expected] * 3]


def test_sam_mosaic_returns_each_mask_to_its_box():
    def segment_bright_pixels(pixel_values, input_boxes, multimask_output):
        logits = torch.full((1, input_boxes.shape[1], 1, 1024, 1024), -1.0)
        for index, (left, top, right, bottom) in enumerate(input_boxes[0].round().int().tolist()):
            logits[0, index, 0, top:bottom, left:right] = pixel_values[0, 0, top:bottom, left:right]
        return SimpleNamespace(pred_masks=logits[..., 2::4, 2::4])

    rgb = np.zeros((60, 900, 3), np.uint8)
    proposals = []
    for index in range(18):
        left = 50 * index
        rgb[10 : 20 + index, left : left + 30] = 255
        proposals.append(Proposal("car", 1.0, (Part(np.array([left, 10.0, left + 30, 50]), "vehicle"),)))
    segmenter = SamSegmenter(segment_bright_pixels, torch.device("cpu"))
    labels = label_objects(segmenter, rgb, proposals, None, False).labels
    assert labels.max() == 18 and ((labels > 0) != rgb.any(axis=2)).sum() < 0.08 * rgb.any(axis=2).sum()
