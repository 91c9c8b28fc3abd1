import struct

import pytest

from stages.errors import CorruptFileError
from stages.store.sqlite_checks import check_sqlite_quickly
from tests.support.stored_items import make_photo


def test_flipped_bit_in_value_is_corruption_but_edit_is_not(db):
    path = db.photos.path
    with db.lock_for_writing():
        db.photos.write_rows([make_photo()])
    original = path.read_bytes()
    db.photos.write_rows([make_photo(author="edited without the lock")])
    check_sqlite_quickly(path)
    latitude = struct.pack(">d", make_photo().lat)
    path.write_bytes(original.replace(latitude, latitude[:-1] + b"\x01"))
    with pytest.raises(CorruptFileError, match=r"catalogue\.sqlite is corrupt"):
        check_sqlite_quickly(path)
