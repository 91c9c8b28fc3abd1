"""The intermittent freeze-frame, as the bundled interpolator runs it."""

import numpy as np
import pytest
import torch

from stages.grounding.keyframes import KeyframeRetriever
from stages.model.loading.checkpoint import load_model
from stages.model.tensors import convert_images, resize_images
from stages.rollout.freeze_frame import arrange_frames, interpolate_keyframes
from stages.synth import City

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keyframes():
    """A path of 14 frames, of which 0, 5 and 10 are photos."""
    city = City(0, 18)
    cameras = [city.camera(index / 2, 96, 54, 80) for index in range(14)]
    return KeyframeRetriever(
        cameras, {index: city.render(cameras[index]).view(str(index)) for index in (0, 5, 10)}
    )


@pytest.fixture
def model():
    return load_model("interpolator", "interpolator")


def test_each_keyframe_fills_one_latent_frame(keyframes, model):
    order, _ = arrange_frames(keyframes, "freeze", model.config.layout)
    latent_frames = np.reshape([0, 0, 0, *order[:-3]], (-1, 4)).tolist()
    assert latent_frames == [[0] * 4, [1, 2, 3, 4], [5] * 4, [6, 7, 8, 9], [10] * 4]


def test_clean_latent_is_restored_at_every_step_and_repeats_are_dropped(keyframes, model):
    network_inputs = []
    model.network.register_forward_pre_hook(lambda _, inputs: network_inputs.append(inputs[0]))
    frames = list(interpolate_keyframes(model, keyframes, "freeze"))
    assert len(frames) == 14
    assert all(np.array_equal(frames[index], image) for index, image in keyframes.images.items())
    layout = model.config.layout
    keyframe = resize_images(convert_images([keyframes.images[5]], "cpu"), (layout.height, layout.width))
    for noisy_latents in network_inputs[: model.config.sampler.steps]:
        torch.testing.assert_close(noisy_latents[:, 2], model.encode_images(keyframe))
