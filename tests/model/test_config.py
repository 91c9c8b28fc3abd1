import pytest

from stages.errors import InputError
from stages.model.config import ModelConfig, ModelFamily

LARGE = {
    "vae": "vae",
    "network": {"prediction": "velocity", "channels": ["latent", "given", "warp", "padding"]},
}


@pytest.mark.parametrize(
    ("changes", "family", "continues_start_image"),
    [
        ({}, ModelFamily.GUIDED, False),
        (LARGE, ModelFamily.VAE, True),
        (LARGE | {"layout": {"windows": True}}, ModelFamily.WINDOWED_VAE, True),
    ],
)
def test_vae_and_windows_select_family(changes, family, continues_start_image):
    config = ModelConfig().apply_changes(changes)
    assert config.family is family
    assert config.continues_start_image == continues_start_image


def test_guardrail_depends_on_license_and_not_on_vae():
    assert not ModelConfig().apply_changes(LARGE).has_guardrail
    assert ModelConfig(licences=["cosmos"]).has_guardrail


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vae": "vae"}, "network.prediction"),
        ({"layout": {"windows": True}}, "requires a vae"),
        (LARGE | {"layout": {"windows": True, "causal": True}}, "layout.causal = false"),
        (LARGE | {"light_codec": "light.pth"}, "light_codec"),
        ({"light_codec": "light.pth", "layout": {"causal": True}}, "light_codec"),
    ],
)
def test_contradictory_fields_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        ModelConfig().apply_changes(changes)
