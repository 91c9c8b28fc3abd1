"""Selection of one proposal per object from the raw detections of all tiles of an image."""

from dataclasses import dataclass, replace

import numpy as np

from stages.anonymization.detection import Detections

# The COCO classes of each category, by shape class. The probabilities within a shape class add up, since the
# detector often cannot tell a car from a truck. Trains are left out, because walls are detected as trains.
_COCO_CLASSES = {
    "vehicle": {"car": [3], "truck": [8], "bus": [6]},
    "bicycle": {"bicycle": [2, 4]},
    "person": {"person": [1]},
}
_MIN_SCORE = 0.6
_MIN_BOX_SIDE_PX = 3
_MAX_IOU_WITHIN_TILE = 0.7  # In a row of parked cars, the boxes of distinct objects overlap heavily.
_MAX_IOU_ACROSS_TILES = 0.5
_MIN_FRAGMENT_COVERAGE = 0.6
_TILE_BORDER_FRACTION = 0.015  # A box that ends this close to the border of its tile is truncated by it.
_MIN_OCCUPANT_COVERAGE = 0.9
_MIN_OCCUPANT_CLEARANCE = 0.25  # Above the bottom of the vehicle, as a fraction of its height.


@dataclass(frozen=True, eq=False)
class Part:
    """A box that is segmented on its own."""

    box: np.ndarray  # (4,) left, top, right and bottom in pixels; in a panorama, it can cross the seam
    shape_class: str  # One of SHAPE_CLASSES.


@dataclass(frozen=True, eq=False)
class Proposal:
    """One object. A cyclist has several parts, and any other object has one."""

    category: str  # One of CATEGORIES.
    score: float
    parts: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class _Candidate:
    part: Part
    category: str
    score: float
    tile: tuple[float, ...]
    is_truncated: bool  # By a border of its tile that is not a border of the image.
    is_reliable: bool


def propose_objects(detections: Detections, width: int, height: int, is_panorama: bool) -> list[Proposal]:
    """Return the distinct objects among the `detections` in an image of `width` by `height` pixels."""
    period = width if is_panorama else 0
    vehicles, bicycles, people = (
        _merge_duplicates(_list_candidates(detections, shape_class, width, height, is_panorama), period)
        for shape_class in _COCO_CLASSES
    )
    vehicles = [
        vehicle for vehicle in vehicles if not _is_ego_vehicle(vehicle.part.box, width, height, is_panorama)
    ]
    riders: dict[_Candidate, list[Part]] = {bicycle: [] for bicycle in bicycles}
    pedestrians = []
    for person in people:
        mount_costs = {
            bicycle: _compute_mount_cost(person.part.box, bicycle.part.box, period) for bicycle in bicycles
        }
        if min(mount_costs.values(), default=np.inf) < np.inf:
            riders[min(mount_costs, key=mount_costs.__getitem__)].append(person.part)
        elif not any(_is_occupant(person.part.box, vehicle.part.box, period) for vehicle in vehicles):
            pedestrians.append(person)
    return [
        Proposal(
            category="cyclist" if riders.get(candidate) else candidate.category,
            score=candidate.score,
            parts=(candidate.part, *riders.get(candidate, ())),
        )
        for candidate in (*vehicles, *bicycles, *pedestrians)
    ]


def _list_candidates(
    detections: Detections, shape_class: str, width: int, height: int, is_panorama: bool
) -> list[_Candidate]:
    categories = _COCO_CLASSES[shape_class]
    probabilities = np.column_stack(
        [detections.probabilities[:, ids].sum(axis=1) for ids in categories.values()]
    )
    scores = probabilities.sum(axis=1)
    boxes = detections.boxes
    tiles = detections.tiles
    is_inner_border = (tiles != (0, 0, width, height)) | (is_panorama, False, is_panorama, False)
    is_at_border = np.abs(boxes - tiles) < _TILE_BORDER_FRACTION * np.tile(tiles[:, 2:] - tiles[:, :2], 2)
    is_large_enough = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _MIN_BOX_SIDE_PX
    return [
        _Candidate(
            part=Part(boxes[index], shape_class),
            category=list(categories)[probabilities[index].argmax()],
            score=float(scores[index]),
            tile=tuple(tiles[index]),
            is_truncated=bool((is_at_border[index] & is_inner_border[index]).any()),
            is_reliable=bool(detections.is_reliable[index]),
        )
        for index in np.flatnonzero((scores > _MIN_SCORE) & is_large_enough)
    ]


def _merge_duplicates(candidates: list[_Candidate], period: int) -> list[_Candidate]:
    """Apply non-maximum suppression, in which complete boxes come first and fragments are joined.

    An unreliable candidate only completes a truncated one.
    """
    selected: list[_Candidate] = []
    for candidate in sorted(
        candidates, key=lambda item: (not item.is_reliable, item.is_truncated, -item.score)
    ):
        for index, other in enumerate(selected):
            if merged := _merge_pair(other, candidate, period):
                selected[index] = merged
                break
        else:
            if candidate.is_reliable:
                selected.append(candidate)
    return selected


def _merge_pair(selected: _Candidate, candidate: _Candidate, period: int) -> _Candidate | None:
    """Return `selected`, extended by `candidate` if either is a fragment, or None if they are distinct."""
    selected_box = selected.part.box
    box = _align_box(candidate.part.box, selected_box, period)
    if not (intersection := _compute_intersection(box, selected_box)):
        return None
    iou = intersection / (_compute_area(box) + _compute_area(selected_box) - intersection)
    if candidate.tile == selected.tile and box[0] == candidate.part.box[0]:
        return selected if iou > _MAX_IOU_WITHIN_TILE else None
    is_same_box = iou > _MAX_IOU_ACROSS_TILES
    is_fragment = candidate.is_truncated and intersection > _MIN_FRAGMENT_COVERAGE * _compute_area(box)
    column_iou, row_iou = _compute_axis_ious(box, selected_box)
    is_continuation = selected.is_truncated and (row_iou > 0.5 if candidate.is_truncated else is_same_box)
    # A tile locates the sides that it sees more precisely than the downsampled full image does.
    if is_continuation or (is_fragment and column_iou > 0.5):
        union = np.r_[np.minimum(box, selected_box)[:2], np.maximum(box, selected_box)[2:]]
        return replace(selected, part=replace(selected.part, box=union))
    return selected if is_same_box or is_fragment else None


def _is_ego_vehicle(box: np.ndarray, width: int, height: int, is_panorama: bool) -> bool:
    """Recognize the hood or roof under the camera. Tracking also excludes what stereo finds to be one."""
    left, top, right, bottom = box / (width, height, width, height)
    if is_panorama:
        return top > 0.5 and bottom > 0.75 and (right - left > 0.4 or top > 0.62)
    box_width, box_height = box[2:] - box[:2]
    is_flat = top > 0.5 and box_width > 2 * box_height
    # The box can also span the whole image, when the detector joins the hood with a facade.
    return bottom > 0.97 and right - left > (0.6 if is_flat else 0.9)


def _compute_mount_cost(person: np.ndarray, bicycle: np.ndarray, period: int) -> float:
    """Return the horizontal offset of `person` from `bicycle`, or inf if the person cannot be riding it."""
    left, top, right, bottom = _align_box(person, bicycle, period)
    bicycle_width, bicycle_height = bicycle[2:] - bicycle[:2]
    offset = abs(left + right - bicycle[0] - bicycle[2]) / 2
    is_seated = top < bicycle[1] and 0.2 < (bottom - bicycle[1]) / bicycle_height < 1.1
    has_same_scale = 0.6 < (bottom - top) / bicycle_height < 3
    return offset if is_seated and has_same_scale and offset < bicycle_width / 2 else np.inf


def _is_occupant(person: np.ndarray, vehicle: np.ndarray, period: int) -> bool:
    """A pedestrian in front of a vehicle can be inside its box too, but reaches down to the road."""
    person = _align_box(person, vehicle, period)
    is_covered = _compute_intersection(person, vehicle) > _MIN_OCCUPANT_COVERAGE * _compute_area(person)
    return is_covered and vehicle[3] - person[3] > _MIN_OCCUPANT_CLEARANCE * (vehicle[3] - vehicle[1])


def _align_box(box: np.ndarray, reference: np.ndarray, period: int) -> np.ndarray:
    """Shift `box` by the multiple of `period` columns that brings it closest to `reference`."""
    if not period:
        return box
    shift = period * round((reference[0] + reference[2] - box[0] - box[2]) / 2 / period)
    return box + np.array([shift, 0, shift, 0])


def _compute_axis_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of the columns, and that of the rows, of two intersecting boxes."""
    low, high = np.sort([first, second], axis=0)
    return (low[2:] - high[:2]) / (high[2:] - low[:2])


def _compute_area(box: np.ndarray) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _compute_intersection(first: np.ndarray, second: np.ndarray) -> float:
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0) * max(height, 0)
