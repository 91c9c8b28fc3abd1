"""Computing and storing the instances of a photo. Only calling these functions imports torch."""

import threading
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from stages.anonymization.detection import Detections
from stages.instances.method import InstanceMethod
from stages.instances.proposals import propose_objects
from stages.store.directory import DatabaseDirectory
from stages.store.images import load_mask
from stages.store.instances import save_instances
from stages.store.weights import find_model_files, hash_model_files

if TYPE_CHECKING:
    from stages.vision.segmentation import BoxSegmenter

_LOADING_LOCK = threading.Lock()


def store_photo_instances(
    db: DatabaseDirectory,
    id: str,
    rgb: np.ndarray,
    detections: Detections,
    method: InstanceMethod,
    is_panorama: bool,
) -> None:
    """Segment the `detections` in `rgb` (H, W, 3) uint8, the stored photo `id`, and store its instances.

    This is thread-safe.
    """
    from stages.instances.labeling import label_objects

    with _LOADING_LOCK:
        segmenter = get_segmenter(method.segmenter)
        detector_digest = method.detector_digest or _get_detector_digest(method.detector)
    proposals = propose_objects(detections, rgb.shape[1], rgb.shape[0], is_panorama)
    instances = label_objects(segmenter, rgb, proposals, load_mask(db, id), is_panorama)
    save_instances(db, id, instances, method.compute_fingerprint(db, id), detector_digest)


@cache
def get_segmenter(name: str) -> "BoxSegmenter":
    """Load the segmenter `name` once per process."""
    from stages.model.tensors import choose_device
    from stages.vision.segmentation import load_segmenter

    return load_segmenter(name, choose_device("auto"))


@cache
def _get_detector_digest(name: str) -> str:
    paths = find_model_files(name)
    return hash_model_files(paths) if paths else name
