import numpy as np
import pytest
import torch

from stages.geometry.cameras import Camera, compute_rotation
from stages.model.camera_embedding import pack_cameras
from stages.model.config import Layout, NetworkConfig
from stages.model.transformer import ChunkConditions, DiffusionTransformer
from tests.support.large_models import release_directory  # noqa: F401

LAYOUT = Layout(width=48, height=32, history=2, length=3, references=2)
FIELD_CHANNEL_COUNT = 5


@pytest.fixture
def make_network():
    """A factory of tiny networks. `randomize_zeros` also randomizes the weights that start at zero."""

    def create_network(randomize_zeros=True, layout=LAYOUT, **changes):
        torch.manual_seed(0)
        config = NetworkConfig(
            heads=2, head_dim=12, layers=2, text_dim=8, text_width=8, camera_width=8, **changes
        )
        network = DiffusionTransformer(config, layout, FIELD_CHANNEL_COUNT).eval()
        for weight in network.parameters():
            if randomize_zeros and not weight.any():
                torch.nn.init.normal_(weight, std=0.2)
        return network

    return create_network


@pytest.fixture
def conditions():
    torch.manual_seed(1)
    rng = np.random.default_rng(1)

    def draw_cameras(count):
        poses = ((compute_rotation(*rng.normal(0, 20, 3)), rng.normal(0, 3, 3)) for _ in range(count))
        return pack_cameras([Camera(*pose, 48, 32, 70) for pose in poses])[None]

    def draw_latents(frame_count, channel_count=16):
        return torch.randn(1, frame_count, channel_count, 4, 6)

    return ChunkConditions(
        history=draw_latents(2),
        has_history=torch.ones(1, 2),
        warp=draw_latents(5),
        warp_mask=draw_latents(5, 1),
        guide=draw_latents(5),
        fields=draw_latents(5, FIELD_CHANNEL_COUNT),
        cameras=draw_cameras(20),
        lookahead=draw_latents(1),
        lookahead_camera=draw_cameras(1),
        lookahead_gap=torch.tensor([5]),
        has_lookahead=torch.ones(1, 1),
        references=draw_latents(2),
        reference_cameras=draw_cameras(2),
        has_reference=torch.ones(1, 2),
    )
