"""The user's image as the first frame: reading, anonymization and the cross-fade into the video."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from stages import anonymization
from stages.errors import InputError
from stages.geometry.cameras import Camera, DepthMap, View
from stages.grounding import Street

_FADE_DURATION_S = 1.0
_FEATHER_FRACTION = 0.03  # of the frame's width
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF")


def read_start_image(path: Path, size: tuple[int, int]) -> np.ndarray:
    """Return the image at `path` as (H, W, 3) uint8, upright and center-cropped to fill `size` (W, H).

    Transparent pixels become black, because an editor that erases a region often keeps its colors.
    """
    try:
        with Image.open(path, formats=_IMAGE_FORMATS) as image:
            image.draft("RGB", (max(size), max(size)))
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):
                upright = Image.fromarray((np.array(upright) >> 8).astype(np.uint8))
            if upright.has_transparency_data:
                background = Image.new("RGBA", upright.size, "black")
                upright = Image.alpha_composite(background, upright.convert("RGBA"))
            return np.array(ImageOps.fit(upright.convert("RGB"), size, Image.Resampling.LANCZOS))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the start image {path} as JPEG, PNG, WebP or TIFF: {error}") from error


def anonymize_start_image(rgb: np.ndarray, detector: str) -> np.ndarray:
    """Return a copy of `rgb` (H, W, 3) uint8 with the faces and plates that `detector` finds blurred."""
    anonymization.log_anonymization(detector)
    # `map_images` limits torch to one thread, so that the result does not depend on the number of cores.
    (blurred,) = anonymization.map_images(
        anonymization.anonymize_image, [(rgb, detector)], uses_detector=True
    )
    return blurred


def blend_start_image(
    start_image: np.ndarray,
    frames: Iterable[np.ndarray],
    street: Street,
    cameras: Sequence[Camera],
    fps: float,
) -> Iterator[np.ndarray]:
    """Yield `frames` (H, W, 3) uint8 with `start_image` as the first, cross-fading over one second at `fps`.

    During the fade, `start_image` is warped into each of `cameras` with the depth that `street` gives.
    """
    renderer = street.create_renderer()
    first_camera = cameras[0]
    background = renderer.render(first_camera, street.views([first_camera]))
    depth = DepthMap(
        distance=background.distance,
        confidence=background.seen,
        usable=np.ones(background.seen.shape, bool),
        ground=background.ground,
    )
    start_view = View(id="start", camera=first_camera, rgb=start_image, depth=depth)
    for index, frame in enumerate(frames):
        progress = index / fps / _FADE_DURATION_S
        if index == 0:
            yield start_image
        elif progress >= 1:
            yield frame
        else:
            warped = renderer.render(cameras[index], [start_view])
            coverage = cv2.GaussianBlur(warped.seen, (0, 0), _FEATHER_FRACTION * warped.seen.shape[1] / 4)
            weight = cv2.resize(np.maximum(2 * coverage - 1, 0), (first_camera.width, first_camera.height))
            weight *= 1 - progress * progress * (3 - 2 * progress)  # smoothstep
            yield cv2.blendLinear(warped.rgb, frame, weight, 1 - weight)
