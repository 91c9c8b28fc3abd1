"""Stored instance masks, which are in the geometry of the stored, still distorted photo."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stages.geometry.instances import Instances
from stages.store.directory import DatabaseDirectory
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import translate_decode_errors


class InstancesHeader(NamedTuple):
    """What identifies stored instances. Reading it does not decompress the labels."""

    fingerprint: str  # Of the algorithm, the segmenter and the photo's mask.
    detector: str  # The digest of the detector's weights.
    digest: str  # Of the instances themselves.


def save_instances(
    db: DatabaseDirectory, id: str, instances: Instances, fingerprint: str, detector_digest: str = ""
) -> None:
    """Store the `instances` of the photo `id`. See `InstancesHeader` for the other arguments."""
    label_digest = hashlib.sha256(instances.labels.tobytes()).hexdigest()
    with db.write_item("instances", id) as temporary_path:
        np.savez_compressed(
            temporary_path,
            labels=instances.labels,
            categories=instances.categories,
            scores=instances.scores,
            fingerprint=fingerprint,
            detector=detector_digest,
            digest=compute_fingerprint(label_digest, instances.categories, instances.scores),
        )


def load_instances(db: DatabaseDirectory, id: str) -> Instances:
    """Return the instances of the photo `id`, or mark them and raise CorruptFileError."""
    with db.corruption.guard_item("instances", id):
        return read_instances(db.get_item_path("instances", id))


def load_instances_header(db: DatabaseDirectory, id: str) -> InstancesHeader | None:
    """Return the header of the instances of the photo `id`, or None if it is missing or unreadable."""
    try:
        with translate_decode_errors(ValueError), np.load(db.get_item_path("instances", id)) as stored:
            return _parse_header(stored)
    except ValueError:
        return None


def read_instances(path: Path) -> Instances:
    """Return the instances in `path`, or raise ValueError if the file is corrupt or missing."""
    with translate_decode_errors(ValueError), np.load(path) as stored:
        _parse_header(stored)  # This verifies its checksums.
        return Instances(labels=stored["labels"], categories=stored["categories"], scores=stored["scores"])


def _parse_header(stored: np.lib.npyio.NpzFile) -> InstancesHeader:
    return InstancesHeader(*(str(stored[key]) for key in ("fingerprint", "detector", "digest")))
