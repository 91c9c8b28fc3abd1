import errno

import pytest

from stages.utils.integrity import (
    append_checksum,
    read_record,
    translate_decode_errors,
    verify_checksum,
    write_record,
)


@pytest.mark.parametrize("name", ["record.json", "record.json.gz"])
def test_record_round_trips_and_detects_changed_byte(tmp_path, name):
    path = tmp_path / name
    record = {"text": "x" * 200, "file_name": "caf\udce9"}
    write_record(path, record)
    assert read_record(path, ["text"]) == record
    with pytest.raises(ValueError, match="keys"):
        read_record(path, ["absent"])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"wrong checksum|not valid gzip"):
        read_record(path)


def test_trailer_detects_changed_byte_and_is_optional():
    data = append_checksum(b"image bytes")
    assert verify_checksum(data) == data
    assert verify_checksum(b"image without trailer") == b"image without trailer"
    with pytest.raises(ValueError, match="wrong checksum"):
        verify_checksum(b"I" + data[1:])


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (EOFError(), ValueError),
        (FileNotFoundError(errno.ENOENT, ""), ValueError),
        (PermissionError(errno.EACCES, ""), PermissionError),
        (ImportError(), ImportError),
    ],
)
def test_only_errors_caused_by_file_count_as_corruption(error, expected_type):
    with pytest.raises(expected_type), translate_decode_errors(ValueError):
        raise error
