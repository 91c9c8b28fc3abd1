"""Loading the networks, and running detection and redaction on images."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from stages.anonymization.detection import (
    Detections,
    ObjectDetector,
    detect_in_tiles,
    select_people_and_vehicles,
)
from stages.anonymization.redaction import PlateSegmenter, redact_image
from stages.errors import InputError
from stages.utils.threading import get_thread_count, limit_torch_threads, map_in_threads

log = logging.getLogger(__name__)

ANONYMIZATION_MEMORY_GB = 1.5
"""The peak memory of a process that anonymizes images."""

_MAX_IMAGE_THREADS = 8  # Each thread keeps a decoded image in memory.
_PENDING_IMAGES_PER_THREAD = 4
_LOADING_LOCK = threading.Lock()


def anonymize_image(rgb: np.ndarray, detector: str, *, is_panorama: bool = False) -> np.ndarray:
    """Return a copy of `rgb` (H, W, 3) uint8 with faces and license plates blurred. This is thread-safe.

    `detector` is the Hub id or the directory of a DETR model. With `is_panorama`, the columns wrap around.
    """
    detections = detect_in_image(rgb, detector, is_panorama=is_panorama)
    return redact_detections(rgb, detections, detector, is_panorama=is_panorama)


def detect_in_image(rgb: np.ndarray, detector: str, *, is_panorama: bool) -> Detections:
    """Perform the first step of `anonymize_image`, whose result instance segmentation uses too."""
    with _LOADING_LOCK:
        detect_objects, _ = load_networks(detector)
    return detect_in_tiles(detect_objects, rgb, is_panorama)


def redact_detections(
    rgb: np.ndarray, detections: Detections, detector: str, *, is_panorama: bool
) -> np.ndarray:
    """Perform the second step of `anonymize_image`, with the `detections` of `detect_in_image`."""
    _, segment_plates = load_networks(detector)
    people, vehicles = select_people_and_vehicles(detections)
    return redact_image(segment_plates, rgb, people, vehicles, is_panorama)


def get_image_thread_count() -> int:
    """Return how many images this process should work on concurrently."""
    return min(_MAX_IMAGE_THREADS, get_thread_count())


def map_images[Result](
    function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], *, uses_detector: bool
) -> Iterator[Result]:
    """Yield `function(*call)` for each of `calls`, in order, with one image per thread.

    With `uses_detector`, torch is limited to one thread, so that results do not depend on the core count.
    Without it, torch is not imported.
    """
    thread_count = get_image_thread_count()
    with limit_torch_threads() if uses_detector else nullcontext():
        yield from map_in_threads(function, calls, thread_count, _PENDING_IMAGES_PER_THREAD * thread_count)


def log_anonymization(detector: str) -> None:
    """Tell the user that images are blurred with `detector`, and how to opt out."""
    log.info(
        "Blurring faces and license plates with %s. Use --no-blur for images that are blurred.", detector
    )


@cache
def load_networks(detector: str) -> tuple[ObjectDetector, PlateSegmenter]:
    """Load the object detector `detector` and the plate network once per process, or raise InputError."""
    try:
        import torch

        from stages.vision.detr import DetrDetector
        from stages.vision.plates import PlateNetwork

        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        detect_objects = DetrDetector.load(detector, device).detect_objects
        return detect_objects, PlateNetwork.load_bundled().predict_probabilities
    except Exception as error:  # The Hub client, safetensors and torch each have their own exceptions.
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"The detector {detector} cannot be loaded ({reason}), so no unblurred image was stored. "
            "Connect once to download it (160 MB), pass a directory with a copy as --detector, "
            "or add --no-blur if the images are already blurred."
        ) from error
