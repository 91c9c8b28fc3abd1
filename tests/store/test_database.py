import pytest

from stages.errors import InputError
from stages.store.database import Database, create_staging_id, locate_database
from stages.store.images import load_photo, save_photo
from stages.utils.serialization import write_json
from tests.support.stored_items import RGB


def test_newer_format_is_rejected(db):
    write_json(db.root / "swm.json", {"format": 99})
    with pytest.raises(InputError, match="format 99"):
        Database(db.root)


def test_directory_with_other_files_never_becomes_database(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="other files"):
        Database.create(tmp_path)


def test_database_is_located_without_explicit_path(db, tmp_path, monkeypatch):
    monkeypatch.delenv("SWM_DB", raising=False)
    monkeypatch.chdir(tmp_path)
    assert locate_database().resolve() == db.root
    Database.create(tmp_path / "second")
    with pytest.raises(InputError, match="db, second"):
        locate_database()
    monkeypatch.chdir(db.root)
    assert locate_database().resolve() == db.root
    monkeypatch.setenv("SWM_DB", "elsewhere")
    assert locate_database().name == "elsewhere"


def test_second_writer_is_rejected(db):
    with (
        db.lock_for_writing(),
        pytest.raises(InputError, match="Another swm command"),
        Database(db.root).lock_for_writing(),
    ):
        pass


def test_only_committed_items_leave_staging_database(db):
    staging_id = create_staging_id()
    with db.open_staging_database() as staging_db:
        save_photo(staging_db, staging_id, RGB)
        save_photo(staging_db, create_staging_id(), RGB)
        db.commit_staged_item(staging_db, "photos", staging_id, "ab12")
    assert list(db.root.rglob("*.jpg")) == [db.get_item_path("photos", "ab12")]
    assert load_photo(db, "ab12").shape == RGB.shape
