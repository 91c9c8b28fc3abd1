import pytest

from stages.ingest import IngestSettings, run
from stages.store.database import Database
from tests.support.anonymization import patch_detector


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def db(tmp_path):
    return Database.create(tmp_path / "db")


@pytest.fixture
def run_ingest(db, directory):
    """A function that ingests its arguments, or else `directory`, without blurring."""
    return lambda *sources, **settings: run(
        db, sources or [directory], IngestSettings(blur=False, **settings)
    )


@pytest.fixture
def ingest_source(db):
    """A function that ingests one source with the default settings, which include blurring."""
    return lambda source, **settings: run(db, [source], IngestSettings(**settings))


@pytest.fixture
def ingest_single_photo(db, run_ingest):
    """A function that ingests `directory`, which must contain one usable photo, and returns its row."""

    def ingest_photo(**settings):
        assert run_ingest(**settings).skipped == []
        (photo,) = db.photos.list_rows()
        return photo

    return ingest_photo


@pytest.fixture
def detector_inputs(monkeypatch):
    """The images that were passed to a mock detector, which classifies each full image as a person."""
    return patch_detector(monkeypatch)
