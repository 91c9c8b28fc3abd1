"""Settings and helpers for tiny training runs."""

import shutil

from stages.train import TrainSettings

TINY_SETTINGS = {
    "model": {
        "layout": {"width": 64, "height": 32, "length": 2, "history": 1},
        "network": {"heads": 2, "head_dim": 24, "layers": 2, "camera_width": 8, "text_width": 16},
        "decoder": {"width": 16, "depth": 2, "experts": 4},
    },
    "data": {"scenarios": ["clear", "night"], "pixels": 128, "clear_share": 0.5},
    "batch": 4,
    "decoder_pixels": 64,
    "warmup": 3,
    "ema": 0.5,
    "learning_rate": 5e-3,
    "device": "cpu",
    "validation": 0,
}


def make_tiny_settings(**changes):
    return TrainSettings.load(**TINY_SETTINGS | changes)


def copy_cache(report, directory):
    """Copy the cache of the run with `report` into `directory`, and return `directory`."""
    shutil.copytree(report.checkpoint.parent / "cache", directory / "cache")
    return directory
