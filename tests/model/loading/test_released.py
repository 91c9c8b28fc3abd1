import pytest
import torch

from stages.errors import InputError
from stages.model.loading import released
from stages.model.loading.checkpoint import load_model
from stages.model.loading.resources import count_parameters, estimate_generation_gb
from tests.support.released_network import create_state_dict


@pytest.mark.parametrize(
    ("key", "weight", "message"),
    [
        ("net.mask_embedder.proj.1.weight", None, r"Missing \(1\): mask_embedder"),
        ("net.crossattn_proj.0.weight", None, "Missing.*crossattn_proj"),
        ("net.action_embedder.weight", torch.zeros(1), r"Unexpected \(1\).*action_embedder"),
        ("net.x_embedder.proj.1.weight", torch.zeros(24, 72), "Wrong shape.*patch_embed"),
        ("net.other", range(3), "objects other than weights"),
    ],
)
def test_mismatched_key_is_rejected(tmp_path, key, weight, message):
    state_dict = create_state_dict() | {key: weight}
    torch.save({key: value for key, value in state_dict.items() if value is not None}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load_model(str(tmp_path))


@pytest.mark.slow
def test_weights_are_converted_once(release_directory, monkeypatch):
    checksum = load_model(str(release_directory)).compute_checksum()
    monkeypatch.setattr(released, "save_file", None)
    assert load_model(str(release_directory / "model.pt")).compute_checksum() == checksum


def test_released_config_has_published_size():
    assert 2 * count_parameters(released.RELEASED_CONFIG) / 1e9 == pytest.approx(4.1, abs=0.05)
    assert estimate_generation_gb(released.RELEASED_CONFIG) < 24
