"""Training runs of large models, with tiny random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import CosmosTransformer3DModel

from stages import train
from stages.model.attention import compute_rotary_embedding
from stages.model.autoencoders import LightAutoencoder
from stages.model.loading.checkpoint import load_model
from stages.model.loading.cosmos import load_cosmos_weights
from stages.rollout import WorldModel
from stages.rollout.autoregressive import iter_chunks
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.options import SamplingOptions
from stages.train.batch_sampler import TextEmbeddings, WindowedBatchSampler
from stages.train.initialization import load_initial_model
from stages.train.latent_cache import load_tensors
from stages.train.lora import inject_adapters, merge_adapters
from tests.support import released_network

pytestmark = pytest.mark.slow


def make_settings(**changes):
    common = {"data": {"scenarios": ["clear"]}, "batch": 2, "warmup": 0, "ema": 0, "validation": 0}
    return train.TrainSettings.load(**common | {"device": "cpu", "steps": 2} | changes)


@pytest.fixture(scope="module", autouse=True)
def single_training_prompt():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stages.train.stage.wordings", lambda _: {"clear": ["the video"]})
        yield


@pytest.fixture(scope="module")
def cosmos_settings(release_directory):
    """The settings that start a run from a tiny Cosmos in the diffusers layout."""
    torch.manual_seed(0)
    CosmosTransformer3DModel(
        in_channels=17,
        num_attention_heads=2,
        attention_head_dim=12,
        num_layers=2,
        adaln_lora_dim=4,
        text_embed_dim=8,
        use_crossattn_projection=True,
        crossattn_proj_in_channels=released_network.TEXT_DIM,
        encoder_hidden_states_channels=8,
        rope_scale=(1.0, 3.0, 3.0),
        extra_pos_embed_type=None,
    ).save_pretrained(release_directory / "cosmos" / "transformer")
    model = {
        "layout": {"width": 48, "height": 32, "history": 1, "length": 2, "references": 1},
        "sampler": {"steps": 2},
        "vae": str(release_directory / "vae"),
        "text_encoder": str(release_directory / "reason"),
    }
    return {"init": str(release_directory / "cosmos"), "model": model}


@pytest.fixture(scope="module")
def lora_checkpoint(release_directory, city_db, tmp_path_factory):
    settings = make_settings(
        init=str(release_directory / "short.toml"),
        lora_rank=2,
        steps=4,
        learning_rate=1e-2,
        dropout={"history": 0.5},
    )
    return train.run([city_db], tmp_path_factory.mktemp("lora"), settings).checkpoint


@torch.inference_mode()
def test_initial_model_matches_cosmos(cosmos_settings, drive):
    street, cameras = drive
    model, _ = load_initial_model(make_settings(**cosmos_settings), torch.device("cpu"), 1)
    builder = ConditionBuilder(street, model.config.layout)
    chunk, *_ = iter_chunks(model, builder, cameras[:5], SamplingOptions(get_text=None, fps=10))
    video = torch.randn(1, 3, 16, 4, 6)
    text = torch.randn(1, 5, 32)
    sigma = torch.tensor([0.7])
    prepared = model.network.prepare_inputs(
        replace(chunk.conditions, history=video[:, :1], has_history=torch.ones(1, 1))
    )
    # The lookahead sink and the references are removed, because they add tokens rather than channels.
    rotary = compute_rotary_embedding(model.network.backbone.rope, torch.arange(3)[None], 2, 3)
    prepared = replace(prepared, retrieved_tokens=prepared.retrieved_tokens[:, :0], rotary=rotary)
    predicted = model.network(video[:, 1:], sigma, model.network.project_text(text), prepared)

    cosmos = CosmosTransformer3DModel.from_pretrained(
        cosmos_settings["init"], subfolder="transformer", in_channels=18, concat_padding_mask=False
    )
    masks = torch.zeros(1, 3, 2, 4, 6)
    masks[:, 0, 0] = 1
    velocity = cosmos(torch.cat([video, masks], 2).transpose(1, 2), sigma, text).sample.transpose(1, 2)
    torch.testing.assert_close(predicted, (video - 0.7 * velocity)[:, 1:], atol=1e-4, rtol=0)


def test_fine_tuned_cosmos_trains_new_inputs_and_keeps_license(cosmos_settings, city_db, drive, tmp_path):
    street, cameras = drive
    report = train.run(
        [city_db], tmp_path, make_settings(**cosmos_settings, checkpointing=True, sources={"street": 0})
    )
    world = WorldModel.load(str(report.checkpoint), "cpu")
    initial = load_cosmos_weights(cosmos_settings["init"])
    trained = world.model.network.state_dict()
    unchanged_keys = {key for key in initial if torch.equal(initial[key].half(), trained[key].half())}
    assert {key for key in unchanged_keys if not (initial[key] == 1).all()} == {
        "backbone.crossattn_proj.0.weight",
        "backbone.crossattn_proj.0.bias",
    }
    assert world.model.config.licences == ("cosmos",)
    assert len(list(world.stream(street, cameras[:7], fps=10))) == 7


def test_merged_adapters_match_adapted_network(release_directory):
    adapted = inject_adapters(
        load_model(str(release_directory)).network, make_settings(init="x", lora_rank=2)
    )
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight)
    merged = load_model(str(release_directory)).network
    merged.load_state_dict(merge_adapters(adapted.state_dict()))
    x = torch.randn(1, 3, released_network.TOKEN_DIM)
    blocks = (network.backbone.transformer_blocks[1] for network in (adapted, merged))
    torch.testing.assert_close(*(block.ff(block.attn1(x)) for block in blocks), atol=1e-3, rtol=1e-3)


def test_lora_changes_blocks_by_low_rank_update(release_directory, lora_checkpoint):
    initial, trained = (
        load_model(str(name)).network.state_dict() for name in (release_directory, lora_checkpoint)
    )
    changes = {key: trained[key] - initial[key].half() for key in initial}
    singular_values = torch.linalg.svdvals(changes["backbone.transformer_blocks.0.attn1.to_v.weight"])
    assert singular_values[1] > 5 * singular_values[2]
    assert changes["backbone.patch_embed.proj.weight"].any()
    assert changes["camera_net.final_proj.weight"].any()
    assert not changes["backbone.transformer_blocks.0.norm1.linear_1.weight"].any()


def test_training_window_starts_where_vae_stream_started(lora_checkpoint):
    (rows,) = map(load_tensors, (lora_checkpoint.parent / "cache").glob("*.safetensors"))
    assert rows["frames_before"].tolist() == [*range(8), *range(4)]
    config = load_model(str(lora_checkpoint)).config
    settings = make_settings(batch=8, dropout={"history_noise": 0}).model_copy(update={"model": config})
    rows["example"] = torch.zeros_like(rows["frames_before"])
    texts = TextEmbeddings([torch.ones(1, 2, 8)], [])
    sampler = WindowedBatchSampler(rows, ["synthetic"], texts, settings, slice(None))
    batch = sampler.sample_batch(settings.sample_length)
    for layout in config.layout, config.layout.first_window:
        conditions = sampler.sample_conditions(batch, layout, layout.history)
        assert conditions.has_history.all()
        single_image_latents = rows["lookahead"][batch.start_rows].float()
        assert torch.equal(conditions.history[:, 0], single_image_latents)


@pytest.mark.parametrize(("lora_rank", "model_name"), [(0, "run"), (2, "light.toml")])
def test_student_of_released_model_streams_with_either_autoencoder(
    lora_checkpoint, city_db, drive, tmp_path, lora_rank, model_name
):
    street, cameras = drive
    self_forcing = {
        "history": 1,
        "length": 2,
        "ode_steps": 1,
        "teacher": {"steps": 2},
        "sampler": {"steps": 2},
    }
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "cache").symlink_to(lora_checkpoint.parent / "cache")
    settings = make_settings(
        init=str(lora_checkpoint), self_forcing=self_forcing, lora_rank=lora_rank, steps=1
    )
    assert set(train.run([city_db], tmp_path / "run", settings).scores) == {"critic", "matching"}
    torch.save(LightAutoencoder().state_dict(), tmp_path / "light.pth")
    (tmp_path / "light.toml").write_text('weights = "run"\nlight_codec = "light.pth"\n')
    world = WorldModel.load(str(tmp_path / model_name), "cpu")
    assert world.model.config.layout.causal
    assert world.model.config.licences == ("cosmos", "swm")
    assert np.shape(list(world.stream(street, cameras[:7], prompt="fog", fps=10))) == (7, 32, 48, 3)
