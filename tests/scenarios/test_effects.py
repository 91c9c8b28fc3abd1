from itertools import combinations

import pytest
import torch

from stages.scenarios import LAYERS, SCENARIOS, Scene, layers, simulate, wordings

EFFECTS = [name for name in SCENARIOS if name != "clear"]


@pytest.fixture(scope="module")
def street_layers(render_street):
    """The layers of one view at two times."""
    return layers(Scene.from_frames([render_street()] * 2, [1.0, 4.0], (256, 144)))


@pytest.mark.slow
def test_clear_returns_photo(street_layers):
    assert torch.equal(simulate("clear", street_layers), street_layers[:, :3])


def test_unknown_scenario_error_lists_valid_names(street_layers):
    with pytest.raises(ValueError, match="tsunami"):
        simulate("locusts", street_layers)


def test_scenarios_differ_pairwise(street_layers):
    images = {name: simulate(name, street_layers) for name in SCENARIOS}
    for first, second in combinations(SCENARIOS, 2):
        assert (images[first] - images[second]).abs().mean() > 0.04, (first, second)


@pytest.mark.parametrize("name", EFFECTS)
def test_scenario_is_smooth_per_pixel_function(street_layers, name):
    generator = torch.Generator().manual_seed(0)
    indices = torch.randperm(144 * 256, generator=generator)[:3000]
    pixels = street_layers.flatten(2)[:, :, indices, None]
    colors = simulate(name, pixels)
    assert torch.allclose(colors, simulate(name, street_layers).flatten(2)[:, :, indices, None], atol=1e-5)
    perturbed = pixels + 1e-3 * torch.randn(pixels.shape, generator=generator).sign()
    assert (simulate(name, perturbed) - colors).abs().max() < 0.02


@pytest.mark.parametrize("name", EFFECTS)
def test_scenario_is_animated_for_static_camera(street_layers, name):
    earlier, later = simulate(name, street_layers)
    assert (earlier - later).abs().max() > 0.02


def test_tsunami_has_dark_water_and_white_foam(street_layers):
    water_mask = street_layers[:, LAYERS.index("rough_cover")] > 0.99
    brightness = simulate("tsunami", street_layers).mean(1)[water_mask]
    assert (brightness < 0.35).float().mean() > 0.1
    assert (brightness > 0.8).float().mean() > 0.05


def test_flood_reflects_red_walls_and_blue_sky(street_layers):
    red, _, blue = simulate("flood", street_layers)[0, :, 105]
    assert (red - blue)[70:90].mean() > (red - blue)[123:133].mean() + 0.1


def test_prompts_are_unique_across_scenarios_and_splits():
    train_prompts = wordings("train")
    test_prompts = wordings("test")
    assert tuple(train_prompts) == tuple(test_prompts) == SCENARIOS
    assert all(len(train_prompts[name]) >= 60 and len(test_prompts[name]) >= 5 for name in SCENARIOS)
    prompts = [
        prompt for split in (train_prompts, test_prompts) for group in split.values() for prompt in group
    ]
    assert len(set(prompts)) == len(prompts)
