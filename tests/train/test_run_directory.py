import shutil

import pytest
import torch

from stages import train
from stages.errors import InputError
from tests.support.training import copy_cache, make_tiny_settings

pytestmark = pytest.mark.slow


def test_other_run_and_other_files_are_not_overwritten(trained_run, paired_db, tmp_path):
    settings = make_tiny_settings(steps=3)
    with pytest.raises(InputError, match="other settings or data"):
        train.run([paired_db], trained_run.checkpoint.parent, settings)
    (tmp_path / "model.safetensors").write_text("user data")
    with pytest.raises(InputError, match="other files"):
        train.run([paired_db], tmp_path, settings)
    (tmp_path / "run.json").write_text("[]")
    with pytest.raises(InputError, match="other files"):
        train.run([paired_db], tmp_path, settings)
    shutil.copy(trained_run.checkpoint.parent / "run.json", tmp_path)  # A finished run without its state.
    with pytest.raises(InputError, match="other settings or data"):
        train.run([paired_db], tmp_path, settings)
    assert (tmp_path / "model.safetensors").read_text() == "user data"


def test_corrupt_state_is_named_in_error(trained_run, paired_db, tmp_path):
    train.run([paired_db], copy_cache(trained_run, tmp_path), make_tiny_settings(steps=1))
    (tmp_path / "state.pt").write_bytes(b"truncated")
    with pytest.raises(InputError, match=r"state\.pt"):
        train.run([paired_db], tmp_path, make_tiny_settings(steps=1))


def test_newer_state_format_is_rejected(trained_run, paired_db, tmp_path):
    train.run([paired_db], copy_cache(trained_run, tmp_path), make_tiny_settings(steps=1))
    torch.save({"format": 2}, tmp_path / "state.pt")
    with pytest.raises(InputError, match=r"state\.pt has format 2"):
        train.run([paired_db], tmp_path, make_tiny_settings(steps=1))
