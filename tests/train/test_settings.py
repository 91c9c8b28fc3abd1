from pathlib import Path

import pytest
import torch

from stages.errors import InputError
from stages.train import TrainSettings
from stages.train.initialization import load_initial_model

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def test_paper_preset_matches_paper():
    settings = TrainSettings.load(EXAMPLES_DIRECTORY / "paper.toml")
    layout = settings.model.layout
    assert (1 + 4 * (layout.length - 1), layout.history, layout.references) == (77, 5, 5)
    assert (layout.reference_gap, layout.lookahead_gap) == (50, 5)
    assert (settings.learning_rate, settings.batch, settings.steps) == (4.8e-5, 48, 10_000)


@pytest.mark.parametrize("name", ["paper", "lora", "streaming"])
def test_2b_preset_is_valid_and_rejects_cpu(name):
    settings = TrainSettings.load(EXAMPLES_DIRECTORY / f"{name}.toml")
    with pytest.raises(InputError, match="needs a CUDA GPU"):
        load_initial_model(settings, torch.device("cpu"), 1)
