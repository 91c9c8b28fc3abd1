"""The conversion of raw detections to instances, with mock networks."""

import numpy as np
import pytest

from stages.anonymization.detection import Detections, detect_in_tiles
from stages.geometry.instances import CATEGORIES, MAX_INSTANCES
from stages.instances.labeling import label_objects
from stages.instances.proposals import propose_objects
from tests.support.anonymization import COCO_CLASS_COUNT
from tests.support.detections import CAR, RectangleSegmenter, detect_colors

COCO_IDS = {"person": 1, "bicycle": 2, "car": 3, "motorcycle": 4, "bus": 6, "truck": 8}


def label_boxes(objects, valid_mask=None, size=(400, 200), is_panorama=False):
    """Return the instances of `objects`, each of which is a COCO class name and a box."""
    detections = Detections(
        probabilities=np.eye(COCO_CLASS_COUNT)[[COCO_IDS[name] for name, _ in objects]],
        boxes=np.reshape([box for _, box in objects], (-1, 4)).astype(float),
        tiles=np.tile([0, 0, *size], (len(objects), 1)),
        is_reliable=np.ones(len(objects), bool),
    )
    proposals = propose_objects(detections, *size, is_panorama)
    rgb = np.zeros((*size[::-1], 3), np.uint8)
    return label_objects(RectangleSegmenter(), rgb, proposals, valid_mask, is_panorama)


def list_categories(instances):
    return sorted(CATEGORIES[index] for index in instances.categories)


def test_empty_street_has_no_instances():
    instances = label_boxes([])
    assert instances.labels.shape == (200, 400) and not instances.labels.any()
    assert instances.categories.shape == instances.scores.shape == (0,)


@pytest.mark.parametrize(
    ("left", "width"), [(0, 200), (1700, 200), (1900, 400), (3000, 900), (5660, 200), (5300, 1400)]
)
@pytest.mark.slow
def test_car_in_several_tiles_or_across_seam_is_one_instance(left, width):
    rgb = np.zeros((2880, 5760, 3), np.uint8)
    rgb[1400:1600, np.arange(left, left + width) % 5760] = CAR
    proposals = propose_objects(detect_in_tiles(detect_colors, rgb, True), 5760, 2880, True)
    instances = label_objects(RectangleSegmenter(), rgb, proposals, None, True)
    assert list_categories(instances) == ["car"]
    expected = rgb[::2, ::2].any(axis=2)
    assert ((instances.labels == 1) != expected).sum() < 0.1 * expected.sum()


@pytest.mark.parametrize(("top", "bottom"), [(1650, 1900), (1700, 2200)])
def test_car_that_extends_below_tiles_is_complete(top, bottom):
    rgb = np.zeros((2880, 5760, 3), np.uint8)
    rgb[top:bottom, 900:1400] = CAR
    (proposal,) = propose_objects(detect_in_tiles(detect_colors, rgb, True), 5760, 2880, True)
    assert proposal.parts[0].box == pytest.approx((900, top, 1400, bottom), abs=8)


def test_vehicle_detected_as_two_classes_is_one_instance():
    assert len(label_boxes([("car", (50, 80, 150, 140)), ("truck", (52, 78, 150, 141))]).categories) == 1


def test_detected_part_of_vehicle_joins_it():
    instances = label_boxes([("car", (50, 80, 200, 160)), ("car", (90, 76, 170, 120))])
    assert list_categories(instances) == ["car"] and instances.labels[77, 100] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_nearer_object_gets_overlapping_pixels(order):
    instances = label_boxes([("car", (50, 80, 150, 160)), ("bus", (100, 40, 220, 130))][::order])
    names = [CATEGORIES[instances.categories[instances.labels[100, x] - 1]] for x in (60, 125, 200)]
    assert names == ["car", "car", "bus"]


@pytest.mark.parametrize("mount", ["bicycle", "motorcycle"])
def test_rider_and_mount_are_one_cyclist(mount):
    instances = label_boxes([("person", (110, 60, 135, 135)), (mount, (90, 100, 160, 145))])
    assert list_categories(instances) == ["cyclist"]
    assert instances.labels[70, 120] == instances.labels[140, 95] == 1


def test_pedestrian_beside_bicycle_is_separate():
    instances = label_boxes([("person", (155, 60, 180, 145)), ("bicycle", (90, 100, 160, 145))])
    assert list_categories(instances) == ["bicycle", "person"]


@pytest.mark.parametrize(("person_bottom", "expected"), [(90, ["bus"]), (148, ["bus", "person"])])
def test_only_occupant_belongs_to_vehicle(person_bottom, expected):
    objects = [("bus", (50, 30, 250, 147)), ("person", (100, 65, 120, person_bottom))]
    assert list_categories(label_boxes(objects)) == expected


def test_ego_vehicle_is_excluded():
    assert list_categories(label_boxes([("car", (0, 160, 400, 200)), ("bus", (0, 20, 300, 150))])) == ["bus"]
    assert not list_categories(label_boxes([("truck", (10, 10, 400, 200))]))
    panorama_objects = [("car", (100, 130, 300, 200)), ("bus", (20, 95, 110, 135))]
    assert list_categories(label_boxes(panorama_objects, is_panorama=True)) == ["bus"]


def test_masked_pixels_have_no_label():
    valid_mask = np.tile(np.arange(400) < 200, (200, 1))
    instances = label_boxes([("car", (100, 80, 220, 140)), ("bus", (180, 10, 380, 70))], valid_mask)
    assert list_categories(instances) == ["car"]
    assert instances.labels[100, 150] == 1 and not instances.labels[~valid_mask].any()


def test_crowd_is_limited_to_label_range():
    people = [("person", (x, y, x + 6, y + 8)) for x in range(0, 400, 10) for y in range(0, 100, 10)]
    instances = label_boxes(people)
    assert len(instances.categories) == instances.labels.max() == MAX_INSTANCES
