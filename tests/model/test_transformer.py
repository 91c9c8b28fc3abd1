from dataclasses import fields, replace

import pytest
import torch
from diffusers import CosmosTransformer3DModel

from stages.model.attention import compute_rotary_embedding
from stages.model.config import Layout, NetworkConfig
from stages.model.transformer import ChunkConditions, DiffusionTransformer

NOISY = torch.randn(1, 3, 16, 4, 6, generator=torch.Generator().manual_seed(2))
TEXT = torch.randn(1, 4, 8, generator=torch.Generator().manual_seed(3))
RELEASED_CHANNELS = "latent", "given", "warp", "padding"


@torch.no_grad()
def predict_latents(network, conditions, text=TEXT):
    return network(NOISY, torch.tensor([0.7]), text, network.prepare_inputs(conditions))


def test_untrained_network_reproduces_guide(make_network, conditions):
    assert torch.equal(
        predict_latents(make_network(randomize_zeros=False), conditions), conditions.guide[:, 2:]
    )


@pytest.mark.parametrize("name", [field.name for field in fields(ChunkConditions)])
def test_each_condition_changes_output(make_network, conditions, name):
    network = make_network(prediction="velocity")
    value = getattr(conditions, name).clone()
    if "camera" in name:
        value[:, -1, 9:12] += 4
    else:
        value = value * 0 + (name == "lookahead_gap")
    changed = predict_latents(network, replace(conditions, **{name: value}))
    assert (changed - predict_latents(network, conditions)).abs().max() > 1e-4


def test_text_changes_output(make_network, conditions):
    network = make_network()
    changed = predict_latents(network, conditions, text=-TEXT)
    assert (changed - predict_latents(network, conditions)).abs().max() > 1e-3


def test_absent_history_and_references_do_not_affect_output(make_network, conditions):
    network = make_network()
    absent = replace(conditions, has_history=torch.zeros(1, 2), has_reference=torch.zeros(1, 2))
    changed = replace(absent, history=absent.history + 3, references=absent.references + 3)
    assert torch.equal(predict_latents(network, absent), predict_latents(network, changed))


def test_output_is_invariant_to_camera_translation(make_network, conditions):
    translation = torch.tensor([0.0] * 9 + [40, -25, 3, 0, 0])
    cameras = {name: value + translation for name, value in vars(conditions).items() if "camera" in name}
    network = make_network()
    translated = predict_latents(network, replace(conditions, **cameras))
    torch.testing.assert_close(translated, predict_latents(network, conditions), atol=1e-4, rtol=0)


def test_rope_times_match_paper(make_network):
    # The layout has H = 2, L = 3, G = 50 and Δref = 5.
    assert make_network().compute_positions(torch.tensor([5, 1])).tolist() == [
        [1, 2, 3, 4, 5, 10, 55, 60],
        [1, 2, 3, 4, 5, 6, 55, 60],
    ]


def test_forward_matches_diffusers_on_video_tokens(make_network, conditions):
    network = make_network(prediction="velocity", channels=RELEASED_CHANNELS)
    reference = CosmosTransformer3DModel.from_config(network.backbone.config).eval()
    reference.load_state_dict(network.backbone.state_dict())
    prepared = network.prepare_inputs(conditions)
    video_only = replace(
        prepared,
        video_embedding=torch.zeros_like(prepared.video_embedding),
        retrieved_tokens=prepared.retrieved_tokens[:, :0],
        rotary=compute_rotary_embedding(reference.rope, torch.arange(1, 6)[None], 2, 3),
    )
    mask = torch.tensor([1.0, 1, 0, 0, 0]).view(1, 5, 1, 1, 1).expand(1, 5, 1, 4, 6)
    channels = [torch.cat([conditions.history, NOISY], 1), mask, conditions.warp * (1 - mask), mask * 0]
    sigma = torch.tensor([0.7])
    velocity = reference(torch.cat(channels, 2).transpose(1, 2), sigma, TEXT).sample.transpose(1, 2)[:, 2:]
    torch.testing.assert_close(
        network(NOISY, sigma, TEXT, video_only), NOISY - 0.7 * velocity, atol=1e-4, rtol=0
    )


def test_2b_config_has_published_shapes():
    config = NetworkConfig(
        heads=16,
        head_dim=128,
        layers=28,
        adaln_dim=256,
        text_dim=100352,
        text_width=1024,
        camera_width=192,
        rays=8,
        channels=RELEASED_CHANNELS,
        prediction="velocity",
    )
    with torch.device("meta"):
        network = DiffusionTransformer(config, Layout(width=1280, height=704, length=18, references=5))
    assert sum(weight.numel() for weight in network.backbone.parameters()) == 2_059_174_912 + 2048 * 64
    assert network.backbone.patch_embed.proj.weight.shape == (2048, 136)
    assert network.ref_embedder.proj.weight.shape == network.la_embedder.proj.weight.shape == (2048, 68)
    assert network.mask_embedder.proj.weight.shape == (2048, 4)
    assert network.camera_net.encode_first[0].weight.shape == (192, 384, 1, 1)
