"""Plücker ray embeddings of cameras, and the network that converts them to tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stages.geometry.cameras import Camera
from stages.model.config import LATENT_CHANNELS


def pack_cameras(cameras: Sequence[Camera]) -> Tensor:
    """Pack pinhole `cameras` into rows (F, 14).

    A row contains the rotation matrix (9), the position in meters (3), and half the image width and height at
    unit depth (2).
    """
    rows = [
        [*camera.rotation.flat, *camera.position, *np.divide([camera.width, camera.height], 2 * camera.focal)]
        for camera in cameras
    ]
    return torch.tensor(rows, dtype=torch.float32).reshape(-1, 14)


def compute_plucker_rays(cameras: Tensor, origin: Tensor, width: int, height: int) -> Tensor:
    """Compute the rays (B, F, 6, height, width) of packed `cameras` (B, F, 14).

    The channels are the moment and then the unit direction, in the axes of the packed camera `origin` (B,
    14).
    """
    with torch.autocast(cameras.device.type, enabled=False):
        world_to_origin = origin[:, None, :9].unflatten(-1, (3, 3)).mT
        rotation = world_to_origin @ cameras[..., :9].unflatten(-1, (3, 3))
        position = world_to_origin @ (cameras[..., 9:12] - origin[:, None, 9:12])[..., None]
        axes = torch.cat([torch.linalg.cross(position.expand_as(rotation), rotation, dim=-2), rotation], -2)
    x, y = (((torch.arange(size, device=cameras.device) + 0.5) * 2 / size - 1) for size in (width, height))
    x = x * cameras[..., 12, None, None, None]
    y = y[:, None] * cameras[..., 13, None, None, None]
    right, down, forward = axes[..., None, None].unbind(-3)
    return (right * x + (down * y + forward)) * torch.rsqrt(x * x + (y * y + 1))


class CameraEncoder(nn.Module):
    """Converts the Plücker rays of every pixel frame to one token per latent patch.

    The attribute names are keys of the released checkpoint.
    """

    def __init__(self, width: int, token_dim: int, rays_per_cell: int) -> None:
        super().__init__()
        self.rays_per_cell = rays_per_cell
        self.encode_first = _create_block(6 * rays_per_cell**2, width)
        self.encode_second = _create_block(width, width // 2)
        self.final_proj = nn.Conv2d(width // 2, LATENT_CHANNELS, 1)
        self.camera_proj = nn.Conv3d(LATENT_CHANNELS, token_dim, (1, 2, 2), (1, 2, 2))
        self.scale = nn.Parameter(torch.ones(1))
        for weight in self.final_proj.parameters():
            nn.init.zeros_(weight)

    def forward(self, rays: Tensor) -> Tensor:
        """Return the tokens (B, T, h/2, w/2, D) of `rays` (B, F, 6, H, W). Each block halves the frames."""
        x = nn.functional.pixel_unshuffle(rays, self.rays_per_cell)
        for block in self.encode_first, self.encode_second:
            x = block(x.flatten(0, 1)).unflatten(0, x.shape[:2])
            if x.shape[1] % 2:
                x = torch.cat([x, x[:, -1:]], 1)
            x = x.unflatten(1, (-1, 2)).mean(2)
        x = self.final_proj(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return self.camera_proj(x.transpose(1, 2)).movedim(1, -1) * self.scale


def _create_block(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1), nn.GroupNorm(2, out_channels), nn.ReLU())
