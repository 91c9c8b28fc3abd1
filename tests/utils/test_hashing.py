"""Databases store these hashes, so the expected values are those of swm 0.2.0."""

import os
from dataclasses import dataclass

import numpy as np
import pytest

from stages.utils.hashing import (
    FileSignature,
    compute_fingerprint,
    format_file_signature,
    hash_file_signatures,
    hash_rows,
    hash_text,
)


def test_hashes_match_released_values():
    assert compute_fingerprint("a", [1, 2.5], {"b": None}) == "71b254509ec075d3e3c4"
    assert hash_text("exact") == 18048690578159422870
    row_hashes = hash_rows(np.array([b"ab12", b"0123456789abcdef0123"]), np.array([1.5, -2.0]), 3)
    assert row_hashes.tolist() == [1355331464265033835, 15998133804964821772]


def test_row_hash_is_independent_of_array_width():
    assert hash_rows(np.array([b"ab12"], "S4")) == hash_rows(np.array([b"ab12"], "S40"))


def test_dataclass_without_payload_is_rejected():
    @dataclass
    class Point:
        x: int

    with pytest.raises(TypeError, match="Point needs a to_payload"):
        compute_fingerprint([Point(1)])


def test_file_signature_has_released_encodings_and_survives_rename(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"abc")
    os.utime(path, ns=(0, 5_000_000_000))
    signature = FileSignature.from_path(path)
    assert format_file_signature(path) == "3@5000000000"
    assert signature.format_version(include_ctime=False) == "3 5000000000"
    assert signature.format_version() == f"3 5000000000 {path.stat().st_ctime_ns}"
    assert FileSignature.from_path(path.rename(tmp_path / "b")) == signature
    assert format_file_signature(path) is None


def test_signature_hash_changes_with_file_and_never_matches_for_missing_file(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    original_hash = hash_file_signatures(tmp_path, ["a"])
    assert hash_file_signatures(tmp_path, ["a"]) == original_hash
    (tmp_path / "a").write_bytes(b"abcd")
    assert hash_file_signatures(tmp_path, ["a"]) != original_hash
    assert hash_file_signatures(tmp_path, ["b"]) != hash_file_signatures(tmp_path, ["b"])
