import pytest

from stages import check
from stages.errors import CorruptFileError
from stages.store import posed_dataset
from stages.store.database import Database
from stages.store.schema import SYNTH_DEVICE
from stages.workers import Workers
from tests.support.stored_items import RGB, make_depth_map, make_photo, make_pose, truncate_file


@pytest.fixture
def db(tmp_path):
    db = Database.create(tmp_path / "db")
    with db.lock_for_writing():
        posed_dataset.save_posed_view(db, "ab12", RGB, make_depth_map())
        posed_dataset.save_posed_rows(db, [make_photo(device=SYNTH_DEVICE)], [make_pose(method="exact")])
        posed_dataset.finish_posed_dataset(db, {})
    return db


def run_check(db):
    return check.run(db, Workers(processes=1))


def test_intact_database_has_no_findings(db):
    assert run_check(db) == check.CheckReport(checked=5, damaged=[])


@pytest.mark.parametrize("name", ["photos/ab/ab12.jpg", "depth/ab/ab12.npz", "reports/ingest.json"])
def test_corrupt_file_is_reported_with_its_producer(db, name):
    truncate_file(db.root / name)
    (finding,) = run_check(db).damaged
    assert finding.file == db.root / name
    assert "swm synth" in finding.remedy


def test_missing_item_is_marked_until_it_is_restored(db, tmp_path):
    path = db.get_item_path("depth", "ab12")
    backup_path = path.rename(tmp_path / "backup")
    assert [finding.file for finding in run_check(db).damaged] == [path]
    assert db.corruption.list_ids("depth") == {"ab12"}
    backup_path.rename(path)
    assert run_check(db).damaged == []
    assert db.corruption.list_ids("depth") == set()


def test_missing_format_file_is_rewritten(db):
    (db.root / "swm.json").unlink()
    with pytest.raises(CorruptFileError, match="swm check"):
        Database(db.root)
    assert len(check.open_or_repair_database(db.root).photos) == 1
