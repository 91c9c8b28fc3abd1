import pytest
import torch
from safetensors.torch import load_file

from stages import train
from stages.errors import InputError
from stages.train import latent_cache
from tests.support.training import copy_cache, make_tiny_settings


def test_cache_file_uses_stored_keys(tmp_path):
    names = "warp", "warp_mask", "is_fixed", "frames_before", "frames_after", "pixel_coordinates"
    tensors = {name: torch.tensor([index]) for index, name in enumerate(names)}
    latent_cache.save_tensors(tmp_path / "rows.safetensors", tensors)
    stored = {key: value.item() for key, value in load_file(tmp_path / "rows.safetensors").items()}
    assert stored == {"warp": 0, "seen": 1, "held": 2, "before": 3, "after": 4, "pixel_place": 5}
    assert latent_cache.load_tensors(tmp_path / "rows.safetensors") == tensors


@pytest.mark.slow
def test_cache_exceeding_memory_is_rejected_after_first_pair(trained_run, paired_db, tmp_path, monkeypatch):
    cache_bytes = sum(
        path.stat().st_size for path in (trained_run.checkpoint.parent / "cache").glob("[0-9a-f]*")
    )
    monkeypatch.setattr(latent_cache, "get_free_bytes", lambda _: cache_bytes)
    with pytest.raises(InputError, match=r"pairs fit.*data\.most_pairs"):
        train.run([paired_db], tmp_path, make_tiny_settings(steps=1))
    assert len(list((tmp_path / "cache").glob("[0-9a-f]*"))) == 1
    monkeypatch.setattr(latent_cache, "get_free_bytes", lambda _: 2 * cache_bytes)
    report = train.run([paired_db], copy_cache(trained_run, tmp_path / "second"), make_tiny_settings(steps=1))
    assert report.steps == 1
