"""Networks that turn the box of a detected object into its mask."""

from itertools import batched
from typing import Any, NamedTuple, Protocol, Self

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from stages.model.tensors import convert_images
from stages.vision.model_names import BUNDLED_SEGMENTER, BUNDLED_SEGMENTER_PATH
from stages.vision.pretrained import load_pretrained_model, normalize_imagenet

SHAPE_CLASSES = "vehicle", "bicycle", "person"
"""The classes for which `MaskNetwork` has a shape prior, by index."""

CROP_SIZE = 96
"""The side of the input of `MaskNetwork` in pixels. Its output has half of that."""

SAM_CROP_SIZE = 256
"""SAM's input is a mosaic of 16 crops of this size, which resolves small objects better than a photo."""

_CROP_SCALE = 1.25  # The size of a crop relative to its box.
_SAM_CROP_SCALE = 1.4
_SAM_GRID_SIZE = 4
_BATCH_SIZE = 16


class BoxMask(NamedTuple):
    """The mask of one object."""

    region: np.ndarray  # (4,) int: left, top, right and bottom in pixels; it can extend beyond the image
    logits: np.ndarray  # (h, w) float32, spanning `region`; positive on the object


class BoxSegmenter(Protocol):
    def segment_boxes(
        self, rgb: np.ndarray, boxes: np.ndarray, shape_classes: np.ndarray, is_panorama: bool
    ) -> list[BoxMask]:
        """Return a mask for each of `boxes` (N, 4), which are left, top, right and bottom in `rgb` (H, W, 3).

        `shape_classes` (N,) are indices into SHAPE_CLASSES. With `is_panorama`, the columns wrap around.
        """


def load_segmenter(name: str, device: torch.device) -> BoxSegmenter:
    """Load the segmenter `name`: BUNDLED_SEGMENTER, or the Hub id or directory of a SAM model."""
    return MaskNetwork.load_bundled() if name == BUNDLED_SEGMENTER else SamSegmenter.load(name, device)


def compute_crop_region(box: np.ndarray, scale: float = _CROP_SCALE, is_square: bool = False) -> np.ndarray:
    """Return the integer region (4,) around the center of `box` (4,) that is `scale` times as large."""
    center = (box[:2] + box[2:]) / 2
    size = np.maximum(box[2:] - box[:2], 2)
    half_size = scale / 2 * (size.max() if is_square else size)
    return np.rint(np.concatenate([center - half_size, center + half_size])).astype(int)


def crop_region(image: np.ndarray, region: np.ndarray, size: int, is_panorama: bool = False) -> np.ndarray:
    """Resize `region` (4,) of `image` (H, W, ...) to `size` by `size`. Pixels outside the image are zero."""
    left, top, right, bottom = region.tolist()
    height, width = image.shape[:2]
    rows = image[max(top, 0) : bottom]
    if is_panorama:
        patch = rows.take(range(left, right), axis=1, mode="wrap")
        column_padding = 0, 0
    else:
        patch = rows[:, max(left, 0) : right]
        column_padding = max(-left, 0), max(right - width, 0)
    patch = cv2.copyMakeBorder(
        patch, max(-top, 0), max(bottom - height, 0), *column_padding, cv2.BORDER_CONSTANT
    )
    interpolation = cv2.INTER_AREA if min(patch.shape[:2]) > size else cv2.INTER_LINEAR
    return cv2.resize(patch, (size, size), interpolation=interpolation)


class _ResidualBlock(nn.Module):
    """A basic block of ResNet, with each batch norm folded into its convolution."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1)
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return (self.conv2(self.conv1(features).relu_()) + self.shortcut(features)).relu_()


class _ResNetEncoder(nn.Module):
    """The stem and the first two stages of ResNet-18."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3)
        self.layer1 = nn.Sequential(_ResidualBlock(64, 64), _ResidualBlock(64, 64))
        self.layer2 = nn.Sequential(_ResidualBlock(64, 128, stride=2), _ResidualBlock(128, 128))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.conv1(images).relu_()
        medium = self.layer1(nn.functional.max_pool2d(fine, 3, 2, 1))
        return fine, medium, self.layer2(medium)


def _create_layer(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _upsample_features(features: Tensor) -> Tensor:
    return nn.functional.interpolate(features, scale_factor=2, mode="bilinear")


class MaskNetwork(nn.Module):
    """A U-Net on a frozen ImageNet encoder. examples/train_masks.py trains its weights.

    The box is stretched to a fixed part of the crop, so a learned position embedding is a shape prior.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _ResNetEncoder().requires_grad_(False)
        self.shape_priors = nn.Parameter(torch.zeros(len(SHAPE_CLASSES), 48, CROP_SIZE // 8, CROP_SIZE // 8))
        self.coarse_input = _create_layer(128, 48, 1)
        self.coarse_mixer = _create_layer(48, 48, 3)
        self.context = nn.Sequential(
            _create_layer(48, 48, 3, stride=2), _create_layer(48, 48, 3), _create_layer(48, 48, 3)
        )
        self.coarse_output = _create_layer(48, 24, 3)
        self.medium_input = _create_layer(64, 24, 1)
        self.medium_output = nn.Sequential(_create_layer(24, 24, 3), _create_layer(24, 8, 3))
        self.fine_input = _create_layer(64, 8, 1)
        self.fine_output = nn.Sequential(_create_layer(8, 8, 3), nn.Conv2d(8, 1, 1))

    @classmethod
    def load_bundled(cls) -> Self:
        """Return the network with the weights that swm includes, in evaluation mode."""
        network = cls()
        network.load_state_dict(load_file(BUNDLED_SEGMENTER_PATH))
        return network.to(memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def forward(self, crops: Tensor, shape_classes: Tensor) -> Tensor:
        """Return the logits (B, 48, 48) for `crops` (B, 96, 96, 3) uint8 of `shape_classes` (B,)."""
        fine, medium, coarse = self.encoder(normalize_imagenet(crops.permute(0, 3, 1, 2) / 255))
        features = self.coarse_mixer(self.coarse_input(coarse) + self.shape_priors[shape_classes])
        features = self.coarse_output(features + _upsample_features(self.context(features)))
        features = self.medium_output(self.medium_input(medium) + _upsample_features(features))
        return self.fine_output(self.fine_input(fine) + _upsample_features(features))[:, 0]

    @torch.inference_mode()
    def segment_boxes(
        self, rgb: np.ndarray, boxes: np.ndarray, shape_classes: np.ndarray, is_panorama: bool
    ) -> list[BoxMask]:
        """See `BoxSegmenter`."""
        masks: list[BoxMask] = []
        for indices in map(list, batched(range(len(boxes)), _BATCH_SIZE)):
            regions = list(map(compute_crop_region, boxes[indices]))
            crops = np.stack([crop_region(rgb, region, CROP_SIZE, is_panorama) for region in regions])
            logits = self(torch.from_numpy(crops), torch.from_numpy(shape_classes[indices]).long())
            masks += map(BoxMask, regions, logits.numpy())
        return masks


class SamSegmenter:
    """A Segment Anything `network` on `device`. One pass takes tens of seconds on a CPU."""

    def __init__(self, network: Any, device: torch.device) -> None:
        self._network = network
        self._device = device

    @classmethod
    def load(cls, name: str, device: torch.device) -> Self:
        """Load the model `name`, a Hub id or a directory, onto `device`."""
        from transformers import SamModel

        return cls(load_pretrained_model(SamModel, name).to(device), device)

    def segment_boxes(
        self, rgb: np.ndarray, boxes: np.ndarray, shape_classes: np.ndarray, is_panorama: bool
    ) -> list[BoxMask]:
        """See `BoxSegmenter`. SAM has no classes."""
        prompts = [self.create_prompt(rgb, box, is_panorama) for box in boxes]
        masks: list[BoxMask] = []
        for batch in batched(prompts, _SAM_GRID_SIZE**2):
            regions, crops, crop_boxes = zip(*batch, strict=True)
            masks += map(BoxMask, regions, self.segment_crops(np.stack(crops), np.stack(crop_boxes)))
        return masks

    @staticmethod
    def create_prompt(
        rgb: np.ndarray, box: np.ndarray, is_panorama: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a square region (4,) around `box` (4,), its crop of `rgb`, and `box` within that crop."""
        region = compute_crop_region(box, _SAM_CROP_SCALE, is_square=True)
        crop_box = (box.reshape(2, 2) - region[:2]) * SAM_CROP_SIZE / (region[2:] - region[:2])
        return region, crop_region(rgb, region, SAM_CROP_SIZE, is_panorama), crop_box.ravel()

    @torch.inference_mode()
    def segment_crops(self, crops: np.ndarray, crop_boxes: np.ndarray) -> np.ndarray:
        """Return the logits (N, 64, 64) of `crop_boxes` (N, 4) in up to 16 `crops` (N, 256, 256, 3) uint8."""
        rows, columns = np.divmod(np.arange(len(crops)), _SAM_GRID_SIZE)
        mosaic = np.zeros((_SAM_GRID_SIZE, SAM_CROP_SIZE, _SAM_GRID_SIZE, SAM_CROP_SIZE, 3), np.uint8)
        mosaic[rows, :, columns] = crops
        mosaic_side = _SAM_GRID_SIZE * SAM_CROP_SIZE
        images = convert_images([mosaic.reshape(mosaic_side, mosaic_side, 3)], self._device)
        boxes = crop_boxes + SAM_CROP_SIZE * np.column_stack([columns, rows, columns, rows])
        outputs = self._network(
            pixel_values=normalize_imagenet(images),
            input_boxes=images.new_tensor(boxes)[None],
            multimask_output=False,
        )
        logits = outputs.pred_masks[0, :, 0].float().cpu().numpy()
        cell_size = logits.shape[1] // _SAM_GRID_SIZE
        cells = logits.reshape(len(crops), _SAM_GRID_SIZE, cell_size, _SAM_GRID_SIZE, cell_size)
        return cells[np.arange(len(crops)), rows, :, columns]
