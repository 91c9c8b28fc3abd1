import shutil

import pytest

from stages import evaluate, index, synth
from stages.evaluate import EvaluateSettings
from stages.evaluate.metrics.suite import load_metric_network
from stages.store.database import Database
from stages.store.depths import load_depth, save_depth


@pytest.fixture(autouse=True)
def _clear_network_cache():
    """A mock network must not outlive its test."""
    yield
    load_metric_network.cache_clear()


@pytest.fixture(scope="session")
def street_db(tmp_path_factory):
    """Two dates of seven small panoramas each, and two clips of date 0. Copy it before modifying it."""
    db = Database.create(tmp_path_factory.mktemp("street") / "db")
    sizes = {"panorama_width": 512, "clip_width": 256, "clip_height": 144}
    synth.run(db, synth.SynthSettings(seed=3, length_m=24, spacing_m=4, clips=2, frames=17, **sizes))
    index.run(db)
    return db


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The path of a tiny network whose random weights let every condition affect the frames."""
    import torch

    from stages.model.config import ModelConfig
    from stages.model.loading.checkpoint import create_model, save_model

    torch.manual_seed(0)
    config = ModelConfig(
        layout={"width": 64, "height": 32, "length": 1, "history": 1, "references": 2},
        network={"heads": 2, "head_dim": 12, "layers": 1, "camera_width": 8, "text_width": 8},
        decoder={"width": 16, "depth": 2, "experts": 4},
    )
    model = create_model(config)
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
    path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    save_model(model, path)
    return str(path)


@pytest.fixture
def copy_street_db(street_db, tmp_path):
    """`estimated_depth` labels the depth as the result of stereo, and `single_date` deletes date 1."""

    def copy_database(name="db", estimated_depth=False, single_date=False):
        root = shutil.copytree(street_db.root, tmp_path / name, ignore=shutil.ignore_patterns("evaluations"))
        db = Database(root)
        if single_date:
            deleted_ids = [photo.id for photo in db.photos.list_rows(sequence="date1")]
            db.photos.delete_rows(deleted_ids)
            db.poses.delete_rows(deleted_ids)
        if estimated_depth:
            for photo in db.photos.list_rows():
                save_depth(db, photo.id, load_depth(db, photo.id), "estimated")
        db.stages.save_record("depth", None, {"stereo": {"panorama_pixels": 8192, "neighbours": 2}})
        index.run(db)
        return db

    return copy_database


@pytest.fixture(scope="session")
def quick_values():
    """Setting values for a small evaluation of only PSNR and SSIM."""
    return {"metrics": (), "frames": 12, "size": "128x72", "device": "cpu"}


@pytest.fixture(scope="session")
def evaluate_quickly(quick_values):
    def run_evaluation(db, save=None, **overrides):
        return evaluate.run(db, EvaluateSettings.load(**quick_values | overrides), save)

    return run_evaluation
