"""Train the bundled license plate network on synthetic plates, composited into photos that contain none.

Usage: python examples/train_plates.py PHOTO_DIRECTORY OUT.safetensors [STEPS]
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import save_file

from stages.vision.plates import STRIDE, PlateNetwork

CROP_SIZE = 128
BATCH_SIZE = 12
TEXT_HEIGHT = 24
PLATE_COUNT = 1500
LOG_INTERVAL = 200
CHARACTERS = list("ABCDEFGHJKLMNPRSTUVWXYZ" + 3 * "0123456789")
FONT = ImageFont.load_default(32)

rng = np.random.default_rng(0)


def render_text_row(character_count: int, aspect_ratio: float) -> np.ndarray:
    """Return the alpha (TEXT_HEIGHT, W) of random text. `aspect_ratio` is a character's width over height."""
    text = list(rng.choice(CHARACTERS, character_count))
    for _ in range(rng.integers(3)):
        text.insert(rng.integers(1, character_count), rng.choice([" ", " ", "-", ":"]))
    canvas = Image.new("L", (400, 60))
    ImageDraw.Draw(canvas).text((8, 8), "".join(text), 255, FONT, stroke_width=rng.uniform(0, 1.4))
    width = round(TEXT_HEIGHT * aspect_ratio * (character_count + len(text)) / 2)
    return np.asarray(canvas.crop(canvas.getbbox()).resize((width, TEXT_HEIGHT)), np.float32) / 255


def render_plate() -> np.ndarray:
    """Return a plate's brightness in 0..1. It has one long row, a short row on a tall plate, or two rows."""
    layout = rng.choice(["long", "tall", "two_rows"], p=[0.7, 0.17, 0.13])
    aspect_ratio = rng.uniform(0.45, 0.8)
    character_count = rng.integers(3, 6) if layout == "two_rows" else rng.integers(5, 9)
    alpha = render_text_row(character_count, aspect_ratio)
    if layout == "two_rows":
        upper_row = cv2.resize(render_text_row(rng.integers(2, 5), aspect_ratio), alpha.shape[::-1])
        alpha = np.vstack([upper_row, np.zeros_like(alpha[:5]), alpha])
    vertical_margins = rng.integers(8, 18, 2) if layout == "tall" else rng.integers(2, 7, 2)
    alpha = np.pad(alpha, (vertical_margins, rng.integers(3, 12, 2)))
    background, foreground = (0.15, 1.0) if rng.random() < 0.12 else (1.0, rng.uniform(0.05, 0.55))
    plate = background + (foreground - background) * alpha
    if rng.random() < 0.6:  # Add the band for the country code.
        plate = np.pad(plate, ((0, 0), (12, 12 * rng.integers(2))), constant_values=rng.uniform(0.2, 0.6))
    return np.pad(plate, rng.integers(4), constant_values=rng.uniform(0, 0.4))


def render_distractor() -> np.ndarray:
    """Return a blank or striped panel, so that compositing artifacts alone do not identify a plate."""
    rows, columns = np.mgrid[: rng.integers(20, 70), : rng.integers(40, 160)].astype(np.float32)
    stripes = np.sin((rows, columns, columns + rows)[rng.integers(3)] * rng.uniform(0.2, 0.9))
    return np.pad(0.6 + rng.choice([0, 0.4]) * stripes.clip(-1, 1), rng.integers(4)).astype(np.float32)


def composite_patch(image: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Draw `patch` into `image` in place, with a random transform and lighting, and return its alpha."""
    scale = np.exp(rng.uniform(np.log(3), np.log(16))) / TEXT_HEIGHT
    foreshortening = 1 - 0.7 * rng.random() ** 2
    size = np.maximum(np.array(patch.shape[::-1]) * scale * (foreshortening, 1), 2).astype(int)
    y_shear = rng.normal(0, 0.06 + 0.35 * (1 - foreshortening))
    x_shear = rng.normal(0, 0.08)
    shear = np.array([[1, x_shear], [y_shear, 1]])
    center = rng.uniform(4, CROP_SIZE - 4, 2)
    affine = np.column_stack([shear, center - shear @ size / 2])
    resized = cv2.resize(patch, size.tolist(), interpolation=cv2.INTER_AREA)
    alpha = cv2.warpAffine(np.ones_like(resized), affine, (CROP_SIZE, CROP_SIZE))
    if rng.random() < 0.5:  # Add the vehicle's body around the patch.
        dilated = cv2.dilate(alpha, np.ones(rng.integers(3, 20, 2)))
        body_alpha = cv2.blur(dilated, (3, 3)) * rng.uniform(0.5, 1)
        image += body_alpha * (255 * rng.random() ** 2 - image)
    row_gains = np.exp(rng.uniform(np.log(30), np.log(400))) * np.linspace(rng.uniform(0.6, 1), 1, size[1])
    foreground = cv2.warpAffine(resized * row_gains[:, None], affine, (CROP_SIZE, CROP_SIZE))
    image[:] = image * (1 - alpha) + foreground
    return alpha


def sample_background(photos: list[np.ndarray]) -> np.ndarray:
    """Return a random crop of one of the grayscale `photos`, with a random flip, gamma and gain."""
    photo = photos[rng.integers(len(photos))]
    side = rng.integers(CROP_SIZE * 2 // 3, min(2 * CROP_SIZE, *photo.shape))
    top, left = rng.integers(np.array(photo.shape) - side)
    crop = photo[top : top + side, left : left + side]
    crop = cv2.resize(crop, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
    image = 255 * (crop[:, :: rng.choice([1, -1])] / np.float32(255)) ** float(rng.uniform(0.7, 2.2))
    image *= rng.uniform(0.6, 1.8)
    return image


def simulate_camera(image: np.ndarray) -> np.ndarray:
    """Apply random blur, sharpening, noise and JPEG compression to `image`, and return it as uint8."""
    image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.2, 0.9))
    image += rng.uniform(0, 1) * (image - cv2.blur(image, (3, 3)))
    image += rng.uniform(0, 3) * rng.standard_normal(image.shape, np.float32)
    jpeg_options = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 99))
    _, jpeg = cv2.imencode(".jpg", image.clip(0, 255).astype(np.uint8), jpeg_options)
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)


def sample_example(photos: list[np.ndarray], plates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return a grayscale crop with up to two plates, and the target probability of each output cell."""
    image = sample_background(photos)
    composite_patch(image, render_distractor())
    mask = np.zeros_like(image)
    for _ in range(rng.integers(3)):
        mask = np.maximum(mask, composite_patch(image, plates[rng.integers(len(plates))]))
    coverage = cv2.resize(mask, (CROP_SIZE // STRIDE, CROP_SIZE // STRIDE), interpolation=cv2.INTER_AREA)
    return simulate_camera(image), (1.5 * coverage).clip(0, 1)


def main(photo_directory: Path, output_path: Path, step_count: int) -> None:
    photos = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in sorted(photo_directory.rglob("*.jpg"))]
    plates = [render_plate() for _ in range(PLATE_COUNT)]
    torch.manual_seed(0)
    network = PlateNetwork().to(memory_format=torch.channels_last)
    torch.nn.init.constant_(network.layers[-1].bias, -3)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=step_count, pct_start=0.1)
    losses = []
    for step in range(1, step_count + 1):
        examples = [sample_example(photos, plates) for _ in range(BATCH_SIZE)]
        images, targets = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*examples, strict=True))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(network(images), targets, 1 + 2 * targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % LOG_INTERVAL == 0:
            print(f"step {step}: loss {np.mean(losses[-LOG_INTERVAL:]):.4f}", flush=True)
    save_file({name: weight.contiguous() for name, weight in network.state_dict().items()}, output_path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 2400)
