"""Composition of the masks of proposed objects into one label image."""

import cv2
import numpy as np

from stages.geometry.instances import CATEGORIES, MAX_INSTANCES, Instances
from stages.instances.proposals import Proposal
from stages.store.erasure import shrink_mask
from stages.vision.segmentation import SHAPE_CLASSES, BoxMask, BoxSegmenter

MAX_LABEL_WIDTH = 2880
"""Half of the default width of a stored panorama."""

_MIN_AREA_PX = 12
_NOTCH_RADIUS = 0.12  # As a fraction of the side of a crop.
_MIN_DUPLICATE_COVERAGE = 0.75  # A mask that is hidden this much by one of its class is the same object.
_MIN_VALID_FRACTION = 0.5  # An object that is mostly masked is the ego vehicle or the camera's operator.


def label_objects(
    segmenter: BoxSegmenter,
    rgb: np.ndarray,
    proposals: list[Proposal],
    valid_mask: np.ndarray | None,
    is_panorama: bool,
) -> Instances:
    """Segment `proposals` in `rgb` (H, W, 3) uint8. Only pixels in `valid_mask` (h, w) bool get a label.

    Where masks overlap, the object whose box ends lower in the image is nearer, and gets the pixel.
    """
    proposals = sorted(proposals, key=lambda proposal: -proposal.score)[:MAX_INSTANCES]
    proposals.sort(key=lambda proposal: max(part.box[3] for part in proposal.parts))
    parts = [part for proposal in proposals for part in proposal.parts]
    boxes = np.reshape([part.box for part in parts], (-1, 4))
    shape_classes = np.array([SHAPE_CLASSES.index(part.shape_class) for part in parts], int)
    masks = iter(segmenter.segment_boxes(rgb, boxes, shape_classes, is_panorama))
    scale = min(1, MAX_LABEL_WIDTH / rgb.shape[1])
    labels = np.zeros((max(1, round(scale * rgb.shape[0])), round(scale * rgb.shape[1])), np.uint8)
    is_valid = np.ones(labels.size, bool)
    if valid_mask is not None:
        is_valid = shrink_mask(valid_mask, *labels.shape[::-1]).ravel()
    pixels = []
    for proposal in proposals:
        part_masks = [_close_notches(next(masks), part.shape_class) for part in proposal.parts]
        indices = np.concatenate(
            [_rasterize_mask(mask, scale, labels.shape, is_panorama) for mask in part_masks]
        )
        valid_indices = indices[is_valid[indices]]
        is_mostly_valid = len(valid_indices) > _MIN_VALID_FRACTION * len(indices)
        pixels.append(valid_indices if is_mostly_valid else indices[:0])
    _draw_objects(labels.ravel(), pixels, [proposal.parts[0].shape_class for proposal in proposals])
    return _select_visible_objects(labels, proposals)


def _draw_objects(labels: np.ndarray, pixels: list[np.ndarray], shape_classes: list[str]) -> None:
    """Write n + 1 to the flat `labels` at `pixels[n]`, in order. An object absorbs its duplicates."""
    for index, indices in enumerate(pixels):
        overlaps = np.bincount(labels[indices])[1:]
        for other_index in np.flatnonzero(overlaps):
            other_indices = pixels[other_index]
            is_hidden = overlaps[other_index] > _MIN_DUPLICATE_COVERAGE * len(other_indices)
            if is_hidden and shape_classes[other_index] == shape_classes[index]:
                labels[other_indices[labels[other_indices] == other_index + 1]] = index + 1
        labels[indices] = index + 1


def _select_visible_objects(labels: np.ndarray, proposals: list[Proposal]) -> Instances:
    areas = np.bincount(labels[labels > 0], minlength=len(proposals) + 1)[1:]
    visible_indices = np.flatnonzero(areas >= _MIN_AREA_PX)
    visible = [proposals[index] for index in visible_indices]
    new_labels = np.zeros(MAX_INSTANCES + 1, np.uint8)
    new_labels[visible_indices + 1] = np.arange(1, len(visible) + 1)
    return Instances(
        labels=cv2.LUT(labels, new_labels),
        categories=np.array([CATEGORIES.index(proposal.category) for proposal in visible], np.uint8),
        scores=np.array([proposal.score for proposal in visible], np.float32),
    )


def _close_notches(mask: BoxMask, shape_class: str) -> BoxMask:
    """A vehicle is almost convex, but dark or glossy paint can cut a notch into its mask."""
    if shape_class != "vehicle":
        return mask
    radius = round(_NOTCH_RADIUS * len(mask.logits))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    padded = np.pad(mask.logits, radius, constant_values=mask.logits.min())
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, kernel)
    return mask._replace(
        logits=closed[radius : radius + mask.logits.shape[0], radius : radius + mask.logits.shape[1]]
    )


def _rasterize_mask(mask: BoxMask, scale: float, shape: tuple[int, ...], is_panorama: bool) -> np.ndarray:
    """Return the flat indices of `mask` in a label image of `shape`, which is the photo times `scale`."""
    top_left, bottom_right = np.rint(mask.region * scale).astype(int).reshape(2, 2)
    size = np.maximum(bottom_right - top_left, 1).tolist()
    binary_mask = (cv2.resize(mask.logits, size, interpolation=cv2.INTER_LINEAR) > 0).view(np.uint8)
    # Windows and reflections leave holes.
    contours, _ = cv2.findContours(binary_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rows, columns = cv2.drawContours(binary_mask, contours, -1, 1, cv2.FILLED).nonzero()
    rows = rows + top_left[1]
    columns = columns + top_left[0]
    height, width = shape
    if is_panorama:
        columns %= width
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return (rows * width + columns)[is_inside]
