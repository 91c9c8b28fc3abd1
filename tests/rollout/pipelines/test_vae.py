from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan

from stages.geometry.cameras import Camera
from stages.geometry.framing import composite_center, crop_to_camera
from stages.grounding.anchored_retrieval import retrieve_anchored_references, retrieve_forward_reference
from stages.model.config import Layout
from stages.model.loading.checkpoint import load_model
from stages.model.tensors import convert_images
from stages.rollout import WorldModel
from stages.rollout.autoregressive import iter_chunks
from stages.rollout.conditioning import ConditionBuilder
from stages.rollout.options import SamplingOptions
from stages.rollout.pipelines.vae import VaePipeline
from tests.support.large_models import CARD_HEADER, FakeSafetyChecker
from tests.support.released_network import ReleasedNetwork, create_state_dict


def encode_with_diffusers(release_directory, images):
    """Return the latents (T, 16, h, w) of the video `images`."""
    vae = AutoencoderKLWan.from_pretrained(release_directory / "vae")
    latents = vae.encode(convert_images(images, "cpu").transpose(0, 1)[None] * 2 - 1).latent_dist.mode()[0]
    mean, std = (torch.tensor(x)[:, None, None] for x in (vae.config.latents_mean, vae.config.latents_std))
    return (latents.transpose(0, 1) - mean) / std


@pytest.mark.slow
@torch.inference_mode()
def test_first_and_later_window_match_released_network(release_directory, drive):
    (release_directory / "small.toml").write_text(CARD_HEADER + "[layout]\nwidth = 48\nheight = 32\n")
    model = load_model(str(release_directory / "small.toml"))
    street, (start, *_) = drive
    cameras = [replace(start, position=start.position + 0.15 * index * start.forward) for index in range(149)]
    builder = ConditionBuilder(street, model.config.layout)
    reference_network = ReleasedNetwork(create_state_dict())
    generator = torch.Generator().manual_seed(0)
    video = torch.randn(20, 16, 4, 6, generator=generator)
    text = torch.randn(5, 32, generator=generator)
    chunks = list(iter_chunks(model, builder, cameras, SamplingOptions(get_text=None, fps=10)))
    for chunk, clean_count, path in zip(chunks, (1, 2), (cameras[:77], cameras[72:]), strict=True):
        conditions = replace(
            chunk.conditions, history=video[None, :clean_count], has_history=torch.ones(1, clean_count)
        )
        tokens = model.network.project_text(text)[None]
        prepared = model.network.prepare_inputs(conditions)
        predicted = model.network(video[None, clean_count:], torch.tensor([0.7]), tokens, prepared)[0]

        warps = builder.render_geometric_references(path)
        warp = encode_with_diffusers(release_directory, [frame.rgb for frame in warps])
        warp_mask = torch.nn.functional.avg_pool2d(
            torch.tensor(np.array([[frame.seen] for frame in warps[::4]])), 8
        )
        slots = [retrieve_forward_reference(street, path[-1]), *retrieve_anchored_references(street, path, 5)]
        assert None in slots
        assert {slot.camera_index for slot in slots[1:] if slot} <= {15, 30, 45, 60, 76}
        lookahead, *references = (
            slot and (encode_with_diffusers(release_directory, [slot.rgb])[0], slot.camera) for slot in slots
        )
        velocity = reference_network.predict_velocity(
            video, clean_count, warp, warp_mask, path, lookahead, references, 0.7, text
        )
        torch.testing.assert_close(predicted, (video - 0.7 * velocity)[clean_count:], atol=2e-4, rtol=0)


@pytest.mark.slow
def test_window_history_is_start_image_or_last_five_frames(release_directory, drive, monkeypatch):
    monkeypatch.setattr(FakeSafetyChecker, "check_video_safety", lambda _, frames: frames)
    world = WorldModel.load(str(release_directory / "short.toml"), "cpu")
    street, cameras = drive
    prepare_inputs = world.model.network.prepare_inputs = Mock(wraps=world.model.network.prepare_inputs)
    start_image = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    frames = list(world.stream(street, cameras[:11], fps=10, start=start_image))
    assert len(frames) == 11
    assert np.array_equal(frames[0], start_image)
    for call, history_frames in zip(prepare_inputs.call_args_list, (frames[:1], frames[4:9]), strict=True):
        expected = encode_with_diffusers(release_directory, history_frames)
        torch.testing.assert_close(call.args[0].history[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(832, 480), (400, 600), (900, 200)])
def test_crop_of_model_camera_matches_requested_view(size):
    def render_directions(camera):
        return (128 + 127 * camera.compute_rays()).astype(np.uint8)

    camera = Camera(np.eye(3), np.zeros(3), *size, 60)
    model_image = render_directions(VaePipeline.get_model_camera(camera, Layout(width=640, height=352)))
    np.testing.assert_allclose(crop_to_camera(model_image, camera), render_directions(camera), atol=1)
    np.testing.assert_allclose(composite_center(render_directions(camera), model_image), model_image, atol=1)
