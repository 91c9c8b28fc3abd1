"""The identity of the method that computes instances. A rerun with no work imports this module."""

import os
from dataclasses import dataclass
from functools import cache

from stages.errors import CorruptFileError
from stages.store.depths import EXACT_FINGERPRINT
from stages.store.directory import DatabaseDirectory
from stages.store.instances import load_instances_header
from stages.store.settings import load_settings
from stages.utils.hashing import compute_fingerprint, hash_file_content
from stages.vision.model_names import BUNDLED_SEGMENTER, BUNDLED_SEGMENTER_PATH

INSTANCES_VERSION = 1
"""Part of each fingerprint. Increment it when the algorithm changes, so that stored instances are stale."""

OBJECTS_VARIABLE = "SWM_OBJECTS"


@dataclass(frozen=True)
class InstanceMethod:
    """The names of the two networks, and the digests of their weights."""

    detector: str
    detector_digest: str | None  # None accepts instances from any detector, such as the one that ingest used.
    segmenter: str
    segmenter_digest: str

    def to_payload(self) -> list[object]:
        return [INSTANCES_VERSION, self.detector_digest, self.segmenter_digest]

    def compute_fingerprint(self, db: DatabaseDirectory, id: str) -> str:
        """Return the expected fingerprint of the instances of photo `id`.

        It need not cover the pixels, because replacing a photo deletes its instances.
        """
        mask_path = db.get_item_path("masks", id)
        mask_digest = hash_file_content(mask_path) if mask_path.exists() else None
        return compute_fingerprint(INSTANCES_VERSION, self.segmenter_digest, mask_digest)

    def is_current(self, db: DatabaseDirectory, id: str) -> bool:
        """Return whether the instances of photo `id` are stored and must not be computed again."""
        header = load_instances_header(db, id)
        if header is None:
            return False
        if header.fingerprint == EXACT_FINGERPRINT:
            return True
        has_same_detector = self.detector_digest in (None, header.detector)
        return has_same_detector and header.fingerprint == self.compute_fingerprint(db, id)


@cache
def get_bundled_segmenter_digest() -> str:
    return hash_file_content(BUNDLED_SEGMENTER_PATH)


def are_objects_enabled_by_default() -> bool:
    """Return the default of the depth stage's setting `objects`, which SWM_OBJECTS=0 changes to False."""
    return os.environ.get(OBJECTS_VARIABLE) != "0"


def get_ingest_method(db: DatabaseDirectory, detector: str) -> InstanceMethod | None:
    """Return the method with which ingest segments the detections of `detector`.

    It is None if the remembered settings of the depth stage disable objects or name another segmenter.
    """
    try:
        values = load_settings(db, "depth") or {}
    except CorruptFileError:  # The depth stage reports it.
        return None
    is_enabled = values.get("objects", are_objects_enabled_by_default())
    if not is_enabled or values.get("segmenter", BUNDLED_SEGMENTER) != BUNDLED_SEGMENTER:
        return None
    return InstanceMethod(
        detector=detector,
        detector_digest=None,
        segmenter=BUNDLED_SEGMENTER,
        segmenter_digest=get_bundled_segmenter_digest(),
    )
