import pytest

from stages.store.database import Database


@pytest.fixture
def db(tmp_path):
    return Database.create(tmp_path / "db")
