"""The grouping of photos into sequences."""

import numpy as np
import pytest

from stages.ingest import IngestSettings, run
from stages.store.database import Database
from tests.support.ingested_photos import list_sequences
from tests.support.photos import write_photo, write_walk


def test_sequences_are_ordered_by_time_and_split_at_gaps(directory, db, run_ingest):
    write_walk(
        directory, [("b", 0, 0), ("a", 5, 9), ("c", 95, 18), ("d", 900, 27), ("e", 905, 36), ("f", 910, 300)]
    )
    write_walk(directory, [("g", 1, 0), ("h", 6, 9)], main={"Model": "Another camera"})
    assert run_ingest().sequences == 4
    assert list_sequences(db) == ["b a c", "d e", "f", "g h"]


def test_equal_or_missing_times_use_natural_name_order(directory, db, run_ingest):
    write_walk(directory, [("IMG_10", 0, 0), ("IMG_9", 0, 0), ("img_11", 0, 0)])
    for name in "x10.jpg", "x2.jpg":
        write_photo(directory / name)
    run_ingest()
    assert list_sequences(db) == ["IMG_9 IMG_10 img_11", "x2 x10"]


def test_sequence_crosses_antimeridian(directory, db, run_ingest):
    write_photo(directory / "a.jpg", location=(-16.8, 179.99995))
    write_photo(directory / "b.jpg", location=(-16.8, -179.99995))
    run_ingest()
    assert list_sequences(db) == ["a b"]


def test_labeled_sequence_is_split_only_between_distant_directories(directory, db, run_ingest):
    for name, lat in ("north", 60), ("south", -30):
        write_photo(directory / name / "1.jpg")
        write_photo(directory / name / "2.jpg")
        rows = f"file,lat,lon,sequence\n1.jpg,{lat},5,one\n2.jpg,{lat},5.01,one\n"
        (directory / name / "photos.csv").write_text(rows)
    run_ingest()
    assert list_sequences(db) == ["north/1 north/2", "south/1 south/2"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_catalog_is_independent_of_ingest_order(tmp_path, directory, db, run_ingest, seed):
    rng = np.random.default_rng(seed)
    times = rng.integers(0, 160, 10).cumsum()
    north_offsets = rng.integers(0, 120, 10).cumsum()
    write_walk(directory, zip(range(10), times.tolist(), north_offsets.tolist(), strict=True))
    for path in rng.permutation(sorted(directory.iterdir())):
        run_ingest(path)
    expected_db = Database.create(tmp_path / "expected")
    run(expected_db, [directory], IngestSettings(blur=False))
    assert db.photos.list_rows() == expected_db.photos.list_rows()
