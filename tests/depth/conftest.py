import shutil

import pytest

from benchmarks.support.posed_street import render_sequence, sample_handheld_cameras, store_photos
from stages.depth import DepthSettings
from stages.depth.estimation import update_poses
from stages.depth.settings import SolverSettings
from stages.depth.sfm import features
from stages.store.database import Database
from stages.synth import City
from stages.synth.trajectories import sample_panorama_cameras

_FEATURE_CACHE = {}


@pytest.fixture(scope="module", autouse=True)
def _cached_feature_detection():
    """Many tests use the same images, so the features of each are detected only once."""
    detect_features = features._detect_features

    def detect_with_cache(gray, valid_mask, max_count):
        key = hash(gray.tobytes()), hash(valid_mask.tobytes()), max_count
        if key not in _FEATURE_CACHE:
            _FEATURE_CACHE[key] = detect_features(gray, valid_mask, max_count)
        return _FEATURE_CACHE[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "_detect_features", detect_with_cache)
        yield


@pytest.fixture(scope="session")
def city():
    return City(seed=0, length_m=100)


@pytest.fixture(scope="session")
def samples(city):
    """Twenty hand-held photos along the street."""
    return render_sequence(city, sample_handheld_cameras(city, 20, size=(480, 360)))


@pytest.fixture(scope="session")
def two_dates():
    """A short street, and panoramas of it in both directions with 3 m of GPS noise."""
    city = City(seed=2, length_m=24)
    sequences = [
        render_sequence(city, sample_panorama_cameras(city, date, 1280, 8), date, 3.0) for date in (0, 1)
    ]
    return city, [*sequences[0], *sequences[1]]


@pytest.fixture(scope="session")
def solve_poses():
    def run(db, **solver_settings):
        return update_poses(db, DepthSettings(solver=SolverSettings(**{"features": 1500} | solver_settings)))

    return run


@pytest.fixture(scope="session")
def _posed_template(tmp_path_factory, samples, solve_poses):
    db = store_photos(tmp_path_factory.mktemp("posed"), samples[:10])
    solve_poses(db)
    return db


@pytest.fixture
def posed_db(_posed_template, tmp_path):
    """A database of the first ten samples, with solved poses."""
    return Database(shutil.copytree(_posed_template.root, tmp_path / "posed"))
