import pytest

from stages import index, pair, synth, train
from stages.store.database import Database
from tests.support.large_models import city_db, drive, release_directory  # noqa: F401
from tests.support.training import make_tiny_settings


@pytest.fixture(scope="session")
def paired_db(tmp_path_factory):
    """Two short clips, and sequences of three panoramas. Each has references from another date."""
    db = Database.create(tmp_path_factory.mktemp("city"))
    sizes = {"panorama_width": 256, "clip_width": 64, "clip_height": 32}
    synth.run(db, synth.SynthSettings(length_m=30, clips=2, frames=20, **sizes))
    index.run(db)
    pair.run(db, pair.PairSettings(targets=3))
    return db


@pytest.fixture(scope="session")
def trained_run(paired_db, tmp_path_factory):
    """The report of a run whose dropout leaves the prompt as the only reliable evidence of the scenario."""
    dropout = {"text": 0, "text_noise": 0, "history": 0.5, "other_history": 0.8}
    settings = make_tiny_settings(
        steps=250, batch=8, learning_rate=2e-3, decoder={"steps": 200}, dropout=dropout
    )
    return train.run([paired_db], tmp_path_factory.mktemp("run"), settings)
