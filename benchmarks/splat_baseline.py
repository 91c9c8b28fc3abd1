"""Time one splat, the unit of rendering time: a plain torch forward warp of one 832x480 frame.

Usage: python benchmarks/splat_baseline.py
"""

from itertools import product

import torch
from measure import measure_median_ms

WIDTH = 832
HEIGHT = 480


def measure_splat_ms() -> float:
    """Time the splat of an image with smooth random depth into a camera 2 m ahead and 0.3 m to the side."""
    generator = torch.Generator().manual_seed(0)
    rgb = torch.rand(HEIGHT * WIDTH, 3, generator=generator)
    coarse_depth = torch.empty(1, 1, 12, 20).uniform_(5, 40, generator=generator)
    depth = torch.nn.functional.interpolate(coarse_depth, (HEIGHT, WIDTH), mode="bilinear").ravel()
    pixel_indices = torch.arange(HEIGHT * WIDTH)
    columns = (pixel_indices % WIDTH).float()
    rows = (pixel_indices // WIDTH).float()
    return measure_median_ms(lambda: _splat_image(rgb, depth, columns, rows))


def _splat_image(
    rgb: torch.Tensor, depth: torch.Tensor, columns: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    """Add each pixel's color to the four pixels around its projection, weighted exponentially by depth."""
    focal = WIDTH / 2
    new_depth = depth - 2
    # The canvas has a border of one pixel, which accumulates the points that project outside the image.
    x = (((columns - WIDTH / 2) * depth + 0.3 * focal) / new_depth + WIDTH / 2).clamp(-1, WIDTH - 0.01) + 1
    y = ((rows - HEIGHT / 2) * depth / new_depth + HEIGHT / 2).clamp(-1, HEIGHT - 0.01) + 1
    depth_weights = (-50 * new_depth.log1p() / new_depth.log1p().max()).exp()
    rgba = torch.column_stack([rgb, torch.ones(len(rgb))])
    canvas = torch.zeros((HEIGHT + 2) * (WIDTH + 2), 4)
    for x_offset, y_offset in product((0, 1), repeat=2):
        overlap = (1 - (x.floor() + x_offset - x).abs()) * (1 - (y.floor() + y_offset - y).abs())
        canvas_indices = (y.long() + y_offset) * (WIDTH + 2) + x.long() + x_offset
        canvas.index_put_((canvas_indices,), rgba * (overlap * depth_weights)[:, None], accumulate=True)
    return canvas[:, :3] / canvas[:, 3:]


if __name__ == "__main__":
    print(f"One splat takes {measure_splat_ms():.1f} ms.")
