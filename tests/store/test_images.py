import numpy as np
import pytest

from stages.errors import CorruptFileError
from stages.store.images import load_photo, save_mask, save_photo
from stages.store.photo_metadata import PhotoMetadata, read_metadata
from tests.support.stored_items import RGB


def test_masked_pixels_of_photo_without_metadata_are_erased_on_load(db):
    rgb = np.zeros((32, 32, 3), np.uint8)
    rgb[:16] = 255
    save_photo(db, "ab12", rgb)
    assert load_photo(db, "ab12").max() > 250
    save_mask(db, "ab12", rgb[..., 0] == 0)
    assert load_photo(db, "ab12").max() < 5


def test_missing_mask_of_masked_photo_is_error(db):
    metadata = PhotoMetadata(blurred=False, masked=True, max_width=8)
    save_photo(db, "ab12", RGB, metadata=metadata)
    assert read_metadata(db, "ab12") == metadata
    with pytest.raises(CorruptFileError, match=r"ab12\.png is corrupt or missing"):
        load_photo(db, "ab12")
