"""Whether a stored photo was blurred, so that `--no-blur` never replaces it by a sharp one."""

import cv2
import numpy as np

from stages.ingest.pixels import prepare
from stages.ingest.source import Capture
from stages.store.damage import Damaged
from stages.store.database import Database
from stages.store.photo_metadata import read_metadata
from stages.store.pictures import encode_photo, load_mask, load_photo
from stages.store.receipts import Receipt

_TOLERANCE = 8  # gray levels
_MASK_MARGIN_PX = 24  # erasing changes every JPEG block that touches the mask


def was_blurred(db: Database, capture: Capture, photo_id: str, receipt: Receipt | None) -> bool:
    """Read the receipt and the metadata. If neither tells, compare the pixels with those of `capture`."""
    blurred = read_metadata(db, photo_id).blurred
    if receipt or blurred is not None:
        return bool(blurred or (receipt and receipt.faces == "blurred"))
    if not db.item("photos", photo_id).exists():
        return False
    try:
        return _differs_from_source(db, capture, photo_id)
    except Damaged:
        return True


def _differs_from_source(db: Database, capture: Capture, photo_id: str) -> bool:
    stored, usable = load_photo(db, photo_id), load_mask(db, photo_id)
    source = prepare(capture, stored.shape[1])
    sharp = cv2.imdecode(np.frombuffer(encode_photo(source.rgb, source.jpeg), np.uint8), cv2.IMREAD_COLOR_RGB)
    if sharp is None or sharp.shape != stored.shape:
        return True
    difference = cv2.absdiff(stored, sharp).max(axis=2)
    if usable is not None:
        difference *= cv2.erode(usable.view(np.uint8), np.ones((2 * _MASK_MARGIN_PX + 1,) * 2, np.uint8)) > 0
    return bool(difference.max() > _TOLERANCE)
