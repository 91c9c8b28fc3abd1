"""Operations on image tensors of shape (B, C, H, W).

CPU tensors are resampled with OpenCV, which takes a third of torch's time.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def apply_smoothstep(value: Tensor, start: float, end: float) -> Tensor:
    """Map `value` smoothly to 0 at `start` and 1 at `end`. `start` may be greater than `end`."""
    step = (value - start).mul_(1 / (end - start)).clamp_(0, 1)
    return step.square().mul_(step.mul_(-2).add_(3))


def compute_luminance(rgb: Tensor) -> Tensor:
    """Return the luminance (B, 1, H, W) of `rgb` (B, 3, H, W)."""
    return 0.3 * rgb[:, :1] + 0.59 * rgb[:, 1:2] + 0.11 * rgb[:, 2:]


def resize_like(image: Tensor, reference: Tensor) -> Tensor:
    """Resize `image` bilinearly to the height and width of `reference`."""
    if image.shape[-2:] == reference.shape[-2:]:
        return image
    return resize_into(image.new_empty(*image.shape[:2], *reference.shape[-2:]), image)


def downsample_by_two(image: Tensor) -> Tensor:
    """Resize `image` bilinearly to half its height and width, rounded up."""
    *leading_shape, height, width = image.shape
    return resize_into(image.new_empty(*leading_shape, (height + 1) // 2, (width + 1) // 2), image)


def resize_into(output: Tensor, image: Tensor) -> Tensor:
    """Resize `image` (B, C, h, w) bilinearly into `output` (B, C, H, W) and return `output`."""
    if not image.is_cpu:
        return output.copy_(F.interpolate(image, output.shape[-2:], mode="bilinear"))
    source = image.detach().numpy()
    destination = output.numpy()
    for index in np.ndindex(source.shape[:2]):
        cv2.resize(source[index], destination.shape[:1:-1], dst=destination[index])
    return output


def blur_and_downsample(image: Tensor, relative_sigma: float) -> Tensor:
    """Apply a Gaussian blur whose standard deviation is `relative_sigma` times the width of `image`.

    The result has the lowest resolution that represents the blurred image.
    """
    height, width = image.shape[-2:]
    row_weights = _compute_gaussian_weights(height, relative_sigma * width, image.device)
    column_weights = _compute_gaussian_weights(width, relative_sigma * width, image.device)
    return row_weights @ image @ column_weights.T


@lru_cache(maxsize=64)
def _compute_gaussian_weights(input_size: int, sigma: float, device: torch.device) -> Tensor:
    """Return the matrix (output_size, input_size) that blurs and downsamples one axis."""
    output_size = min(input_size, max(2, round(1.5 * input_size / sigma)))
    centers = (torch.arange(output_size, device=device) + 0.5) * (input_size / output_size)
    offsets = centers[:, None] - (torch.arange(input_size, device=device) + 0.5)
    # The lower bound keeps denormal numbers, which CPUs multiply slowly, out of the tails.
    return (-0.5 * (offsets / sigma).square()).clamp(min=-20).softmax(1)


def sample_bilinear(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Sample `image` (B, C, h, w) at the coordinates `x` and `y`, which broadcast to (B, 1, H, W).

    Coordinates are -1 at the center of the first pixel and 1 at the center of the last. The border is
    replicated beyond them.
    """
    if not image.is_cpu:
        grid = torch.cat(torch.broadcast_tensors(x, y), 1).permute(0, 2, 3, 1)
        return F.grid_sample(image, grid, padding_mode="border", align_corners=True)
    source = image.numpy()
    height, width = image.shape[2:]
    columns, rows = np.broadcast_arrays(_to_pixel_coordinates(x, width), _to_pixel_coordinates(y, height))
    output = np.empty((*source.shape[:2], *rows.shape[2:]), np.float32)
    for frame, channel in np.ndindex(source.shape[:2]):
        cv2.remap(
            source[frame, channel],
            columns[frame, 0],
            rows[frame, 0],
            cv2.INTER_LINEAR,
            dst=output[frame, channel],
            borderMode=cv2.BORDER_REPLICATE,
        )
    return torch.from_numpy(output)


def _to_pixel_coordinates(normalized: Tensor, size: int) -> np.ndarray:
    return normalized.clamp(-1, 1).add_(1).mul_((size - 1) / 2).numpy()
