"""Train the bundled sky segmentation network.

Usage: python examples/train_sky.py stages/stereo/sky.npz PHOTO_DIRECTORY...

The photos must be horizontal street views. They are pseudo-labeled by a linear probe on DINOv2 features,
which is fitted to the patches whose color and position are unambiguous. Synthetic cities add tall facades
with exact labels.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from transformers import AutoModel

from stages.geometry.cameras import PANORAMA_HFOV
from stages.stereo.sky_segmentation import CHANNEL_COUNTS, upsample_sky_mask
from stages.synth import City

Example = tuple[np.ndarray, np.ndarray]  # An image (H, W, 3) and its sky mask (H, W).

TEACHER_MODEL_ID = "facebook/dinov2-small"
GRID_SIZE = 20  # The number of the teacher's patches per side.
PATCH_SIZE = 14
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225
CITY_SEEDS = range(100, 140)  # No test or benchmark uses these seeds.
IMAGE_HEIGHT = 420
CROP_SIZE = 128
WALL_TEXTURE_SIZE = 96
BATCH_SIZE = 16
STEP_COUNT = 4500


def create_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1), nn.BatchNorm2d(out_channels), nn.ReLU(True)
    )


class SkyNet(nn.Module):
    """The U-Net that `stages.stereo.sky_segmentation` runs. Its attribute names are the keys of sky.npz."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(create_conv_block(*pair, 2) for pair in pairwise((3, *CHANNEL_COUNTS)))
        self.mix = nn.ModuleList(create_conv_block(count, count) for count in CHANNEL_COUNTS)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(CHANNEL_COUNTS))
        self.up = nn.ModuleList(create_conv_block(count, count) for count in CHANNEL_COUNTS[:-1])
        self.out = nn.Conv2d(CHANNEL_COUNTS[0], 1, 1)

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        """Return the sky logits (B, H/2, W/2) of the uint8 images `rgb` (B, H, W, 3)."""
        x = rgb.permute(0, 3, 1, 2) / 128 - 1
        skips = []
        for down, mix in zip(self.down, self.mix, strict=True):
            x = mix(down(x))
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = functional.interpolate(self.narrow[level](x), scale_factor=2, mode="bilinear")
            x = self.up[level](x + skips[level])
        return self.out(x)[:, 0]

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights in float16, with each batch normalization fused into its convolution."""
        layers = {"out": self.out} | {f"narrow.{level}": layer for level, layer in enumerate(self.narrow)}
        for name, layer in self.eval().named_modules():
            if isinstance(layer, nn.Sequential):
                layers[name] = nn.utils.fuse_conv_bn_eval(*layer[:2])
        return {
            key: value.half().numpy()
            for name, layer in layers.items()
            for key, value in layer.state_dict(prefix=f"{name}.").items()
        }


def read_photo(path: Path) -> np.ndarray:
    rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    width = rgb.shape[1] * IMAGE_HEIGHT // rgb.shape[0]
    return cv2.resize(rgb, (width, IMAGE_HEIGHT), interpolation=cv2.INTER_AREA)


@torch.no_grad()
def extract_teacher_features(photos: list[np.ndarray]) -> torch.Tensor:
    """Return the DINOv2 patch features (N, GRID_SIZE * GRID_SIZE, 384) of N `photos`."""
    model = AutoModel.from_pretrained(TEACHER_MODEL_ID, dtype=torch.bfloat16).eval()
    features = []
    for rgb in photos:
        resized = cv2.resize(rgb, (GRID_SIZE * PATCH_SIZE,) * 2, interpolation=cv2.INTER_AREA)
        pixels = torch.from_numpy((resized / 255 - IMAGENET_MEAN) / IMAGENET_STD).bfloat16()
        features.append(model(pixels.permute(2, 0, 1)[None]).last_hidden_state[0, 1:].float())
    return torch.stack(features)


def label_unambiguous_patches(rgb: np.ndarray) -> np.ndarray:
    """Return a label for each patch of `rgb`: 1 for sky, 0 for anything else, and -1 if it is ambiguous."""
    resized = cv2.resize(rgb, (GRID_SIZE * PATCH_SIZE,) * 2)
    patches = resized.reshape(GRID_SIZE, PATCH_SIZE, GRID_SIZE, PATCH_SIZE, 3).astype(np.float32)
    red, green, blue = patches.mean((1, 3)).transpose(2, 0, 1)
    max_std = patches.std((1, 3)).max(-1)
    y = np.arange(GRID_SIZE)[:, None] / GRID_SIZE
    is_sky_colored = (max_std < 5) & (blue > 130) & (blue >= red - 3) & (blue >= green - 3)
    is_connected_to_top = np.logical_and.accumulate(is_sky_colored, axis=0)
    is_sky = (is_connected_to_top | (is_sky_colored & (blue > red + 50))) & (y < 0.4)
    is_other = (y >= 0.5) | (blue < 70) | (blue < np.maximum(red, green) - np.where(blue < 150, 12, 25))
    return np.where(is_sky, 1, np.where(is_other, 0, -1)).ravel()


def fit_probe(features: torch.Tensor, labels: torch.Tensor) -> nn.Linear:
    """Fit an L2-regularized logistic regression from `features` (N, C) to `labels` (N,)."""
    probe = nn.Linear(features.shape[-1], 1)
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=60)

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(probe(features)[:, 0], labels)
        loss = loss + 0.01 * probe.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return probe


def label_photos(photos: list[np.ndarray], features: torch.Tensor) -> list[Example]:
    """Predict the sky mask of each of `photos` from its teacher `features`."""
    labels = torch.from_numpy(np.array([label_unambiguous_patches(rgb) for rgb in photos]))
    is_labeled = labels >= 0
    probe = fit_probe(features[is_labeled][::2], labels[is_labeled][::2].float())
    probabilities = probe(features).sigmoid().detach().numpy().reshape(-1, GRID_SIZE, GRID_SIZE)
    examples = []
    for rgb, probability in zip(photos, probabilities, strict=True):
        coarse_rgb = cv2.resize(rgb, (GRID_SIZE * 4,) * 2, interpolation=cv2.INTER_AREA)
        coarse_mask = upsample_sky_mask(probability, coarse_rgb)
        examples.append((rgb, upsample_sky_mask(cv2.blur(coarse_mask.astype(np.float32), (3, 3)), rgb)))
    return examples


def render_city_examples(seed: int) -> list[Example]:
    """Render one panorama and three pinhole photos on each of two dates, with exact sky masks."""
    city = City(seed, 80)
    rng = np.random.default_rng(seed)
    panorama_size = 2 * IMAGE_HEIGHT, IMAGE_HEIGHT
    examples = []
    for date in range(2):
        cameras = [city.camera(rng.uniform(0, 80), *panorama_size, PANORAMA_HFOV, turn=rng.uniform(0, 360))]
        for along_m, hfov, yaw, pitch in rng.uniform((0, 55, -25, -3), (80, 100, 25, 10), (3, 4)):
            cameras.append(city.camera(along_m, 400, 300, hfov, turn=yaw, pitch=pitch))
        frames = [city.render(camera, date, traffic=seed) for camera in cameras]
        examples += [(frame.rgb, np.isinf(frame.distance)) for frame in frames]
    return examples


def sample_crop(example: Example, rng: np.random.Generator) -> Example:
    """Return a float32 crop of the upper part of `example`, rotated as walls appear in a panorama."""
    height, width = example[1].shape
    side = int(height * rng.uniform(0.3, 0.9))
    left = rng.integers(width - side + 1)
    top = int(rng.random() * max(0.8 * height - side, 0.1 * height))
    rgb, sky = (layer[top : top + side, left : left + side] for layer in example)
    size = CROP_SIZE, CROP_SIZE
    crop = cv2.resize(cv2.merge([rgb, sky * np.uint8(255)]), size, interpolation=cv2.INTER_AREA)
    rotation = cv2.getRotationMatrix2D((CROP_SIZE / 2,) * 2, rng.normal(0, 12) * rng.integers(2), 1)
    if rng.integers(2):
        crop = cv2.flip(crop, 1)
    crop = cv2.warpAffine(crop, rotation, size, borderMode=cv2.BORDER_REFLECT)
    return crop[..., :3].astype(np.float32), crop[..., 3] / np.float32(255)


def blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(background, foreground, 1 - alpha, alpha)


def sample_tint(rng: np.random.Generator) -> np.ndarray:
    """Return RGB gains that shift white slightly toward blue or red."""
    return 1 + rng.normal(0.02, 0.05) * np.array([-1, 0, 1])


def recolor_wall(rgb: np.ndarray, sky: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace the most common wall color in `rgb` by white or a sky color. Windows are unchanged."""
    grid = np.s_[: 2 * CROP_SIZE // 3 : 8, ::8]
    colors = rgb[grid][sky[grid] == 0]
    red, green, blue = colors.T
    is_foliage = green >= np.maximum(red - 8, blue + 8)
    colors = colors[~is_foliage & (colors.max(1) > 60)]
    if len(colors) < 20:
        return rgb
    candidates = colors[rng.integers(len(colors), size=6)]
    inlier_counts = (np.abs(candidates[:, None] - colors).sum(-1) < 40).sum(1)
    wall_color = candidates[(inlier_counts * candidates.sum(1)).argmax()]
    differences = cv2.absdiff(rgb, (*wall_color.tolist(), 0))
    distance = cv2.transform(differences, np.ones((1, 3))) / rng.uniform(40, 110)
    new_color = rng.uniform(150, 300) * sample_tint(rng)
    recolored = cv2.transform(rgb, np.c_[np.eye(3) * 0.6, new_color - 0.6 * wall_color])
    return blend_images(rgb, recolored, (1 - sky) / (1 + (distance * distance) ** 2))


def create_wall_texture(rgb: np.ndarray, sky: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a pale wall with a few windows, which are filled with darkened parts of `rgb`."""
    side = WALL_TEXTURE_SIZE
    color = rng.choice([rng.uniform(90, 250), 330]) * sample_tint(rng)
    shading = cv2.resize(rng.normal(1, 0.06, (3, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
    texture = (shading[..., None] * color).astype(np.float32)
    dark = np.where(sky[::-1, :, None] > 0, np.float32(60), rgb[::-1])[:side, :side] * rng.uniform(0.2, 0.9)
    is_window_row, is_window_column = (
        (np.arange(side) + rng.integers(period)) % period < period * rng.uniform(0.25, 0.5)
        for period in rng.integers(16, 56, 2)
    )
    is_dark = np.outer(is_window_row, is_window_column)
    is_dark[: rng.integers(1, 7)] = True  # The eaves.
    is_dark[-rng.integers(2, 16) :] = True  # The plinth.
    texture[is_dark] = dark[is_dark]
    return texture


def add_wall(rgb: np.ndarray, sky: np.ndarray, rng: np.random.Generator) -> Example:
    """Composite a pale wall in perspective. It is the hard negative for an overcast sky."""
    texture = create_wall_texture(rgb, sky, rng)
    near_x = rng.uniform(-0.2, 0.7)
    horizon_y = rng.uniform(0.55, 0.9)
    far_x = near_x + rng.uniform(0.25, 0.6)
    height = rng.uniform(0.3, 1.5)
    far_scale = rng.uniform(0.3, 1)
    corners = np.array(
        [(near_x, -height), (far_x, -height * far_scale), (far_x, 0.12 * far_scale), (near_x, 0.12)]
    )
    corners[:, 1] += horizon_y
    if not rng.integers(2):
        corners[:, 0] = 1 - corners[:, 0]
    texture_corners = WALL_TEXTURE_SIZE * np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
    rgba = cv2.warpPerspective(
        cv2.merge([cv2.blur(texture, (2, 2)), np.ones(texture.shape[:2], np.float32)]),
        cv2.getPerspectiveTransform(texture_corners, (corners * CROP_SIZE).astype(np.float32)),
        (CROP_SIZE, CROP_SIZE),
    )
    return rgb * (1 - rgba[..., 3:]) + rgba[..., :3], sky * (1 - rgba[..., 3])


def augment_example(example: Example, sky_images: list[np.ndarray], rng: np.random.Generator) -> Example:
    """Return a uint8 crop with a random sky, walls and tone curve, and its sky mask at half the size."""
    rgb, sky = sample_crop(example, rng)
    if rng.random() < 0.3:
        rgb = blend_images(rgb, sky_images[rng.integers(len(sky_images))], sky)
    if rng.random() < 0.45:  # Make the sky overcast or overexposed.
        to_gray = np.c_[np.full((3, 3), rng.uniform(0.05, 0.3)), np.full(3, rng.uniform(80, 280))]
        rgb = blend_images(rgb, np.minimum(cv2.transform(rgb, to_gray), 280), sky * rng.uniform(0.6, 1))
    if rng.random() < 0.5:
        rgb = recolor_wall(rgb, sky, rng)
    if rng.random() < 0.4:
        rgb, sky = add_wall(rgb, sky, rng)
    gain = np.exp(rng.normal(0.08, 0.25) + rng.normal(0, 0.05, 3))
    tone_curve = 255 * (np.arange(256)[:, None, None] / 255) ** rng.uniform(0.75, 1.9) * gain
    rgb = cv2.LUT(rgb.clip(0, 255).astype(np.uint8), tone_curve.clip(0, 255).astype(np.uint8))
    return rgb, cv2.resize(sky, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def train_network(real_examples: list[Example], synthetic_examples: list[Example], step_count: int) -> SkyNet:
    """Train for `step_count` steps, on batches that are half real and half synthetic."""
    rng = np.random.default_rng(0)
    network = SkyNet().to(memory_format=torch.channels_last)
    sky_images = [
        cv2.resize(rgb[:100], (CROP_SIZE, CROP_SIZE)).astype(np.float32)
        for rgb, sky in real_examples
        if sky[:100].mean() > 0.999
    ]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=step_count, pct_start=0.1)
    for _ in range(step_count):
        batch = [
            augment_example(examples[rng.integers(len(examples))], sky_images, rng)
            for examples in [real_examples, synthetic_examples] * (BATCH_SIZE // 2)
        ]
        rgb, sky = (torch.from_numpy(np.array(arrays)) for arrays in zip(*batch, strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(rgb)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits.float(), sky, 2 - sky).backward()
        optimizer.step()
        schedule.step()
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("photo_directories", type=Path, nargs="+")
    options = parser.parse_args()
    torch.manual_seed(0)
    paths = [path for directory in options.photo_directories for path in sorted(directory.rglob("*.jpg"))]
    photos = list(map(read_photo, paths))
    real_examples = label_photos(photos, extract_teacher_features(photos))
    synthetic_examples = [example for seed in CITY_SEEDS for example in render_city_examples(seed)]
    network = train_network(real_examples, synthetic_examples, STEP_COUNT)
    np.savez_compressed(options.output_path, **network.export_weights())


if __name__ == "__main__":
    main()
