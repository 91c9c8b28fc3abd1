"""The source views of a reference image, packed into flat arrays for the matching kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from stages.geometry.cameras import Camera, DepthMap

MIP_COUNT = 7
_GAMMA_TABLE = np.rint(255 * (np.arange(256) / 255) ** 0.7).astype(np.uint8)  # Adds contrast in shadows.


def convert_to_ycrcb(rgb: np.ndarray) -> np.ndarray:
    """Convert `rgb` (H, W, 3) uint8 to the gamma-adjusted YCrCb space in which images are matched."""
    return cv2.cvtColor(cv2.LUT(rgb, _GAMMA_TABLE), cv2.COLOR_RGB2YCrCb)


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a boolean `mask` to (height, width) with nearest-neighbor sampling."""
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


@dataclass(frozen=True, eq=False)
class ImagePyramid:
    """The mip levels of an image, flattened and concatenated."""

    quads: np.ndarray  # (M,) uint32: the lumas of a 2x2 block, for bilinear sampling in one load; 0 if masked
    chroma: np.ndarray  # (M, 2) uint8
    mips: np.ndarray  # (MIP_COUNT, 3) int32: offset, width and height of each level


def build_pyramid(rgb: np.ndarray, valid_mask: np.ndarray) -> ImagePyramid:
    """Build the pyramid of `rgb` (H, W, 3) uint8. `valid_mask` (h, w) bool may have any size."""
    image = convert_to_ycrcb(rgb)
    quads = []
    chroma = []
    mips = []
    offset = 0
    for _ in range(MIP_COUNT):
        height, width = image.shape[:2]
        luma = cv2.copyMakeBorder(cv2.max(image[..., 0], 1), 0, 1, 0, 1, cv2.BORDER_REPLICATE)
        blocks = cv2.merge([luma[:-1, :-1], luma[:-1, 1:], luma[1:, :-1], luma[1:, 1:]]).view(np.uint32)
        quads.append((blocks[..., 0] * resize_mask(valid_mask, width, height)).ravel())
        chroma.append(cv2.blur(image, (3, 3))[..., 1:].reshape(-1, 2))
        mips.append((offset, width, height))
        offset += width * height
        image = cv2.resize(image, (max(width // 2, 2), max(height // 2, 2)), interpolation=cv2.INTER_AREA)
    return ImagePyramid(np.concatenate(quads), np.concatenate(chroma), np.array(mips, np.int32))


class PackedSources(NamedTuple):
    """The concatenated pyramids of S source views, with their geometry relative to the reference view."""

    quads: np.ndarray  # (M,) uint32
    chroma: np.ndarray  # (M, 2) uint8
    mips: np.ndarray  # (S, MIP_COUNT, 3) int32
    relative_poses: np.ndarray  # (S, 3, 4) float32: from reference to source camera coordinates
    focals: np.ndarray  # (S, 2) float32: focal length divided by width and by height; 0 for a panorama
    exposures: np.ndarray  # (S, 3) float32: luma gain and two chroma offsets, relative to the reference
    depths: np.ndarray  # (S, h, w, 2) float32: the source's own inverse distance and its confidence


def pack_sources(
    reference: Camera, cameras: Sequence[Camera], pyramids: Sequence[ImagePyramid]
) -> PackedSources:
    """Pack the source views with `cameras` and `pyramids`, with neutral exposure and no depth."""
    mips = np.array([pyramid.mips for pyramid in pyramids], np.int32).reshape(-1, MIP_COUNT, 3)
    mips[1:, :, 0] += np.cumsum([len(pyramid.quads) for pyramid in pyramids[:-1]], dtype=np.int32)[:, None]
    relative_poses = [
        camera.rotation.T @ np.c_[reference.rotation, reference.position - camera.position]
        for camera in cameras
    ]
    focals = [
        (0, 0) if camera.is_panorama else (camera.focal / camera.width, camera.focal / camera.height)
        for camera in cameras
    ]
    return PackedSources(
        quads=np.concatenate([np.zeros(0, np.uint32), *(pyramid.quads for pyramid in pyramids)]),
        chroma=np.concatenate([np.zeros((0, 2), np.uint8), *(pyramid.chroma for pyramid in pyramids)]),
        mips=mips,
        relative_poses=np.array(relative_poses, np.float32).reshape(-1, 3, 4),
        focals=np.array(focals, np.float32).reshape(-1, 2),
        exposures=np.tile(np.array([1, 0, 0], np.float32), (len(cameras), 1)),
        depths=np.zeros((len(cameras), 1, 1, 2), np.float32),
    )


def attach_depths(sources: PackedSources, depths: Sequence[DepthMap]) -> PackedSources:
    """Return `sources` with one of `depths` for each view, which enables the geometric consistency cost."""
    if not depths:
        return sources
    size = depths[0].distance.shape[::-1]
    resized = [
        cv2.resize(np.dstack([1 / depth.distance, depth.confidence]), size, interpolation=cv2.INTER_NEAREST)
        for depth in depths
    ]
    return sources._replace(depths=np.array(resized, np.float32))
