"""The pixels that are blurred inside the boxes of people and vehicles."""

import cv2
import numpy as np
import pytest

from stages.anonymization.detection import BoundingBox
from stages.anonymization.redaction import redact_image
from stages.vision.plates import PlateNetwork
from tests.support.anonymization import compute_gradient, make_noise_image


@pytest.fixture(scope="module")
def segment_plates():
    return PlateNetwork.load_bundled().predict_probabilities


def render_vehicle(height, slant=0.0, width_scale=1.0, brightness=1.0, background=230, foreground=20):
    """Return an image, its vehicle's box and its plate's mask. The font is not in the training set."""
    plate = np.full((56, 260), background, np.uint8)
    cv2.putText(plate, "KA SW 4821", (8, 44), cv2.FONT_HERSHEY_DUPLEX, 1.3, foreground, 3)
    size = round(height / 3 * width_scale), round(height / 13)
    plate = cv2.resize(plate, size, interpolation=cv2.INTER_AREA)
    transform = np.array([[1, 0, 0.9 * height], [slant, 1, 1.2 * height]])
    canvas_size = 2 * height, 2 * height
    coverage = cv2.warpAffine(np.ones(plate.shape, np.float32), transform, canvas_size)
    body = 90 + make_noise_image(2 * height, 2 * height)[..., 0] / 60
    gray = brightness * (body * (1 - coverage) + cv2.warpAffine(plate, transform, canvas_size))
    return (
        np.dstack([gray.astype(np.uint8)] * 3),
        BoundingBox(*np.array([0.4, 0.5, 1.6, 1.5]) * height),
        coverage > 0.99,
    )


@pytest.mark.parametrize(
    "appearance",
    [
        {"height": 100},
        {"height": 600},
        {"height": 200, "slant": 0.3, "width_scale": 0.5},
        {"height": 200, "brightness": 0.2},
        {"height": 200, "background": 20, "foreground": 230},
    ],
)
def test_plate_is_blurred_and_rest_of_vehicle_is_not(segment_plates, appearance):
    rgb, box, plate = render_vehicle(**appearance)
    redacted = redact_image(segment_plates, rgb, [], [box], False)
    assert compute_gradient(redacted)[plate].mean() < 0.2 * compute_gradient(rgb)[plate].mean()
    assert (redacted != rgb).any(axis=2).sum() < 0.2 * box.width * box.height


def test_text_outside_vehicles_is_unchanged(segment_plates):
    rgb, _, _ = render_vehicle(100)
    assert np.array_equal(redact_image(segment_plates, rgb, [], [BoundingBox(0, 0, 60, 60)], False), rgb)


def test_standing_person_loses_head_and_close_person_everything(segment_plates):
    rgb = make_noise_image(400, 600)
    gradient = compute_gradient(
        redact_image(
            segment_plates, rgb, [BoundingBox(50, 50, 130, 350), BoundingBox(400, 250, 600, 400)], [], False
        )
    )
    assert gradient[50:100, 50:129].max() < 8 and gradient[250:, 400:].max() < 8
    assert np.array_equal(gradient[190:, :200], compute_gradient(rgb)[190:, :200])


def test_redaction_is_invariant_to_panorama_seam(segment_plates):
    rgb, box, _ = render_vehicle(200)
    person = BoundingBox(190, 20, 220, 110)
    shifted = (
        [BoundingBox(original.left + 190, original.top, original.right + 190, original.bottom)]
        for original in (person, box)
    )
    rolled = redact_image(segment_plates, np.roll(rgb, 190, axis=1), *shifted, True)
    assert np.array_equal(
        np.roll(rolled, -190, axis=1), redact_image(segment_plates, rgb, [person], [box], True)
    )


def test_degenerate_boxes_are_handled(segment_plates):
    rng = np.random.default_rng(0)
    rgb = make_noise_image(48, 96)
    for _ in range(40):
        (left, top), (right, bottom) = np.sort(rng.uniform(-0.3, 1.3, (2, 2)).clip(0, 1), axis=0) * (96, 48)
        boxes = [BoundingBox(left, top, right, bottom)]
        assert redact_image(segment_plates, rgb, boxes, boxes, bool(rng.integers(2))).shape == rgb.shape
