import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from stages.errors import InputError
from stages.model.config import DecoderConfig, ModelConfig, NetworkConfig
from stages.model.loading.checkpoint import create_model, load_model, open_checkpoint, save_model


@pytest.fixture
def path(tmp_path):
    network = NetworkConfig(heads=1, head_dim=12, layers=1, text_dim=8, text_width=8, camera_width=4)
    save_model(
        create_model(ModelConfig(network=network, decoder=DecoderConfig(width=4))), tmp_path / "a.safetensors"
    )
    return tmp_path / "a.safetensors"


def replace_header(path, transform, weights=None):
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["swm"])
    weights = {name: weight.clone() for name, weight in (weights or load_file(path)).items()}
    save_file(weights, path, {"swm": json.dumps(transform(header))})


def get_load_error(path):
    """Return the error message of loading `path`, which must be one line that names the file."""
    with pytest.raises(InputError) as error:
        load_model(str(path))
    message = str(error.value)
    assert str(path) in message
    assert "\n" not in message
    return message


def test_flipped_bit_or_truncation_is_rejected(path):
    data = path.read_bytes()
    rng = np.random.default_rng(0)
    load_model(str(path))
    for offset in data.index(b"steps") + 9, *rng.integers(0, 1500, 6), *rng.integers(0, len(data), 6):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        get_load_error(path)
    for length in 0, 5, 900, len(data) - 100, len(data) - 1:
        path.write_bytes(data[:length])
        assert "is corrupt, or is not a swm checkpoint" in get_load_error(path)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda _: {"format": 2}, "Upgrade swm"),
        (lambda _: {"format": 99}, "format 99"),
        (lambda _: [], "corrupt"),
        (lambda header: header | {"format": "one"}, "corrupt"),
        (lambda header: header | {"config": {"colour": 1, "layout": 2}}, "corrupt"),
    ],
)
def test_invalid_header_is_rejected(path, transform, message):
    replace_header(path, transform)
    assert message in get_load_error(path)


def test_checkpoint_without_checksum_loads_only_with_finite_weights(path):
    weights = load_model(str(path)).state_dict()
    replace_header(path, lambda header: {key: value for key, value in header.items() if key != "crc32"})
    assert load_model(str(path)).state_dict().keys() == weights.keys()
    replace_header(path, dict, weights | {"no_prompt": weights["no_prompt"] + torch.inf})
    assert "not finite" in get_load_error(path)


def test_only_model_card_enables_gsplat(path):
    card_path = path.with_name("card.toml")
    card_path.write_text(f"weights = '{path.name}'\n")
    assert not open_checkpoint(str(card_path)).use_gsplat
    card_path.write_text(f"weights = '{path.name}'\nuse_gsplat = true\n")
    checkpoint = open_checkpoint(str(card_path))
    assert checkpoint.use_gsplat
    assert checkpoint.config == open_checkpoint(str(path)).config
