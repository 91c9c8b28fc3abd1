"""The files of the format: images/, depth/, intrinsics/ and extrinsics/, matched by file name."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from pydantic import Field, ValidationError

from stages.errors import InputError
from stages.store.erasure import erase_pixels
from stages.utils.settings import Settings

SKY_DEPTH_M = 200.0
"""The format has no value for sky. Depth Anything 3, which the authors use, gives it at most this depth."""

METADATA_FILE = "about.json"

_IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"
_IMAGE_FORMATS = "JPEG", "PNG", "BMP", "WEBP", "TIFF"
_MAX_PIXELS = 30_000_000


class ExportMetadata(Settings):
    """The content of about.json, which an export adds to the format."""

    lat: float = Field(ge=-90, le=90)  # The origin of the east-north-up world frame, in degrees.
    lon: float = Field(ge=-180, le=180)
    credits: dict[str, tuple[str, str]]  # The author and the license, by frame name.


@dataclass(frozen=True, eq=False)
class PosedFrame:
    image_path: Path
    intrinsic_matrix: np.ndarray  # (3, 3) pixels.
    rotation: np.ndarray  # (3, 3) camera to world.
    position: np.ndarray  # (3,) meters.


class PosedFolder:
    """The posed frames in the directory `root`. Its properties raise InputError for an invalid file."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def open(cls, root: Path) -> Self:
        """Validate every array in `root` now, so that a caller can reject it before creating a database."""
        posed_frames = cls(root)
        _ = posed_frames.frames, posed_frames.metadata
        return posed_frames

    @cached_property
    def frames(self) -> list[PosedFrame]:
        """The frames in order of name."""
        directory = self.root / "images"
        paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() in _IMAGE_SUFFIXES]
        if not paths:
            raise InputError(f"{directory} contains no images.")
        if len({path.stem for path in paths}) < len(paths):
            raise InputError(f"Two images in {directory} differ only in their extension.")
        return [self._read_camera(path) for path in sorted(paths, key=lambda path: path.stem)]

    @cached_property
    def metadata(self) -> ExportMetadata | None:
        """The content of about.json, or None if there is no such file."""
        path = self.root / METADATA_FILE
        try:
            return ExportMetadata.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError as error:
            raise InputError(f"{path} is corrupt: {error.errors()[0]['msg']}") from error

    def load_frame(self, frame: PosedFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the image (H, W, 3) uint8 of `frame`, and its depth (h, w) along the optical axis."""
        try:
            with Image.open(frame.image_path, formats=_IMAGE_FORMATS) as image:
                if image.width * image.height > _MAX_PIXELS:
                    raise ValueError(f"it has more than {_MAX_PIXELS:,} pixels")
                rgb = np.array(image.convert("RGB"))
                # An editor's eraser keeps the colors under the alpha channel.
                if image.has_transparency_data:
                    rgb = erase_pixels(rgb, np.asarray(image.convert("RGBA"))[..., 3] >= 128)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read {frame.image_path}: {error}") from error
        return rgb, np.array(self._open_array("depth", frame.image_path), np.float32)

    def _read_camera(self, image_path: Path) -> PosedFrame:
        self._open_array("depth", image_path)
        intrinsics = self._open_array("intrinsics", image_path)
        extrinsics = self._open_array("extrinsics", image_path)
        if (
            intrinsics.shape != (3, 3)
            or not np.isfinite(intrinsics).all()
            or intrinsics[:2].diagonal().min() < 1
        ):
            raise InputError(f"The intrinsics of {image_path.name} are not a 3x3 matrix in pixels.")
        if extrinsics.shape not in ((3, 4), (4, 4)) or not np.isfinite(extrinsics).all():
            raise InputError(f"The extrinsics of {image_path.name} are not a finite 3x4 matrix.")
        u, singular_values, vt = np.linalg.svd(extrinsics[:3, :3].astype(float))
        if np.abs(singular_values - 1).max() > 0.01 or np.linalg.det(u @ vt) < 0:
            raise InputError(f"The extrinsics of {image_path.name} contain no rotation.")
        rotation = (u @ vt).T
        return PosedFrame(
            image_path=image_path,
            intrinsic_matrix=np.array(intrinsics, float),
            rotation=rotation,
            position=-rotation @ np.array(extrinsics[:3, 3]),
        )

    def _open_array(self, subdirectory: str, image_path: Path) -> np.ndarray:
        path = self.root / subdirectory / f"{image_path.stem}.npy"
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}") from error
        if array.ndim != 2 or array.dtype.kind not in "fiu" or not 0 < array.size <= _MAX_PIXELS:
            raise InputError(f"{path} is not a 2-D array of up to {_MAX_PIXELS:,} numbers.")
        return array
