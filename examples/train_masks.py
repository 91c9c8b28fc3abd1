"""Train the bundled mask network on model-labelled street photos, and on exact masks of the synthetic city.

Usage:
    python examples/train_masks.py label PHOTO_DIRECTORY LABEL_DIRECTORY
    python examples/train_masks.py render LABEL_DIRECTORY
    python examples/train_masks.py train LABEL_DIRECTORY OUT.safetensors [STEP_COUNT]

`label` detects objects with DETR and segments them with SAM, largest first, and `render` adds synthetic
objects. `train` holds out the objects of every sixth photo, and prints their IoU with SAM's masks.
`label` and `train` resume after an interruption.

For the bundled weights, `label` was stopped after the 240 largest of 555 objects, in 400 photos from
Panoramax (etalab-2.0) and 29 from Mapillary (CC BY-SA). The first 600 of 2000 steps saw the largest 176.
"""

import sys
import zlib
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from stages.geometry.instances import CATEGORIES
from stages.synth import City
from stages.vision import DEFAULT_DETECTOR
from stages.vision.detr import DetrDetector
from stages.vision.segmentation import (
    CROP_SIZE,
    SAM_CROP_SIZE,
    SHAPE_CLASSES,
    MaskNetwork,
    SamSegmenter,
    compute_crop_region,
    crop_region,
)

TEACHER = "facebook/sam-vit-base"
ENCODER = "timm/resnet18.a1_in1k"
COCO_CLASSES = {"vehicle": [3, 6, 7, 8], "bicycle": [2, 4], "person": [1]}
CLASS_PROBABILITIES = 0.68, 0.07, 0.25  # Of a training sample, in the order of SHAPE_CLASSES.
SYNTHETIC_WEIGHT = 0.25  # The sampling weight of a synthetic object, relative to a real one.
SYNTHETIC_SOURCE = "synthetic"
CANVAS_SIZE = 128
BATCH_SIZE = 16
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Sample:
    rgb: np.ndarray  # (CANVAS_SIZE, CANVAS_SIZE, 3) uint8
    mask: np.ndarray  # (CANVAS_SIZE, CANVAS_SIZE) float32 from 0 to 1
    box: np.ndarray  # (4,) left, top, right and bottom
    shape_class: int
    source: str  # The name of its photo.


def detect_prompts(photo_directory: Path) -> list[tuple[np.ndarray, np.ndarray, str, str]]:
    """Return the crop, box, class and photo name of each confidently detected object, largest first."""
    detector = DetrDetector.load(DEFAULT_DETECTOR, CPU)
    prompts = []
    for path in sorted(photo_directory.rglob("*.jpg")):
        rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        probabilities, corners = detector.detect_objects(rgb)
        for name, class_ids in COCO_CLASSES.items():
            for top_left, bottom_right in corners[probabilities[:, class_ids].sum(axis=1) > 0.8]:
                box = np.concatenate([top_left, bottom_right]) * np.tile(rgb.shape[1::-1], 2)
                size_px = np.sqrt(np.prod(box[2:] - box[:2])) * (1 if name == "vehicle" else 1.6)
                is_ego = top_left[1] > 0.55 and bottom_right[1] > 0.975 and (bottom_right - top_left)[0] > 0.6
                if size_px > 16 and not is_ego:
                    _, crop, crop_box = SamSegmenter.create_prompt(rgb, box)
                    prompts.append((size_px, (crop, crop_box, name, path.name)))
    return [prompt for _, prompt in sorted(prompts, key=lambda entry: -entry[0])]


def label_photos(photo_directory: Path, label_directory: Path) -> None:
    teacher = SamSegmenter.load(TEACHER, CPU)
    for index, batch in enumerate(batched(detect_prompts(photo_directory), 16)):
        path = label_directory / f"labels_{16 * index:05}.npz"
        if not path.exists():
            crops, boxes, names, sources = map(np.stack, zip(*batch, strict=True))
            logits = teacher.segment_crops(crops, boxes)
            np.savez_compressed(path, rgb=crops, logits=logits, box=boxes, category=names, source=sources)


def render_labels(label_directory: Path) -> None:
    labels = []
    for seed in range(100, 104):
        city = City(seed)
        for index, turn in enumerate([0, 40, -50, 180, 25, -20]):
            camera = city.camera(10 + 15 * index, 640, 320, 80, turn=turn)
            frame = city.render(camera, date=index % 3, traffic=index)
            for label, category in enumerate(frame.instances.categories, 1):
                mask = (frame.instances.labels == label).astype(np.uint8)
                left, top, width, height = cv2.boundingRect(mask)
                if height >= 24 and mask.sum() > 0.4 * width * height:
                    box = np.array([left, top, left + width, top + height], float)
                    region, crop, crop_box = SamSegmenter.create_prompt(frame.rgb, box)
                    logits = 16 * crop_region(mask.astype(np.float32), region, 64) - 8
                    name = "person" if CATEGORIES[category] == "person" else "vehicle"
                    labels.append((crop, logits, crop_box, name, SYNTHETIC_SOURCE))
    arrays = map(np.stack, zip(*labels, strict=True))
    keys = "rgb", "logits", "box", "category", "source"
    np.savez_compressed(label_directory / "labels_synthetic.npz", **dict(zip(keys, arrays, strict=True)))


def load_samples(label_directory: Path) -> list[Sample]:
    """Return the labelled objects, except those whose mask is uncertain or disagrees with their box."""
    samples = []
    size = CANVAS_SIZE, CANVAS_SIZE
    for path in sorted(label_directory.glob("labels_*.npz")):
        with np.load(path) as stored:
            columns = [stored[key] for key in ("rgb", "logits", "box", "category", "source")]
        for rgb, logits, box, name, source in zip(*columns, strict=True):
            sample = Sample(
                rgb=cv2.resize(rgb, size, interpolation=cv2.INTER_AREA),
                mask=(0.5 + cv2.resize(logits.astype(np.float32), size) / 2).clip(0, 1),
                box=box * CANVAS_SIZE / SAM_CROP_SIZE,
                shape_class=SHAPE_CLASSES.index(name),
                source=str(source),
            )
            box_iou = compute_iou(draw_box(sample.box), draw_box(get_bounding_box(sample.mask)))
            stability = compute_iou(logits > 1, logits > -1)
            if box_iou > 0.6 and stability > (0.85 if name == "vehicle" else 0.7):
                samples.append(sample)
    return samples


def get_bounding_box(mask: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect((mask > 0.5).view(np.uint8))
    return np.array([left, top, left + width, top + height], float)


def draw_box(box: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.rint(box).astype(int).clip(0)
    mask = np.zeros((CANVAS_SIZE, CANVAS_SIZE), bool)
    mask[top:bottom, left:right] = True
    return mask


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    return (first & second).sum() / max((first | second).sum(), 1)


def transform_sample(rng: np.random.Generator, sample: Sample, scale: float, offset: np.ndarray) -> Sample:
    """Scale `sample` about its center and move it by `offset` (2,), with a random flip, shear and color."""
    linear = scale * (
        np.diag([rng.choice([-1, 1]), 1]) + rng.normal(0, (0.07, 0.04), (2, 2)).T * (1 - np.eye(2))
    )
    center = np.full(2, (CANVAS_SIZE - 1) / 2)
    matrix = np.column_stack([linear, center + offset - linear @ center])
    size = CANVAS_SIZE, CANVAS_SIZE
    rgb = cv2.warpAffine(sample.rgb, matrix, size, borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(sample.mask, matrix, size)
    return replace(sample, rgb=jitter_color(rng, rgb), mask=mask)


def jitter_color(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    saturation = rng.uniform(0.4, 1.5)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < 0.25:
        mixing = rng.permutation(mixing)
    gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.04, (3, 1)))
    table = 255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0.05, 0.25))
    return cv2.transform(cv2.LUT(rgb, table.astype(np.uint8)), gains * mixing)


def paste_object(background: np.ndarray, sample: Sample) -> np.ndarray:
    return cv2.blendLinear(sample.rgb, background, sample.mask, 1 - sample.mask)


def sample_neighbor(rng: np.random.Generator, samples: list[Sample], target: Sample, scale: float) -> Sample:
    """Return another object, beside `target` and overlapping it, as in a row of parked cars."""
    size = target.box[2:] - target.box[:2]
    offset = size * (rng.choice([-1, 1]) * rng.uniform(0.4, 0.9) * scale**0.5, rng.normal(scale - 1, 0.3) / 2)
    neighbor = samples[rng.integers(len(samples))]
    is_taller = target.shape_class < neighbor.shape_class
    return transform_sample(rng, neighbor, scale * (0.8 if is_taller else 1), offset)


def augment_sample(rng: np.random.Generator, samples: list[Sample], original: Sample) -> Sample:
    """Return `original` with a random background, neighbors, truncation, resolution and box error."""
    sample = transform_sample(rng, original, 1.0, np.zeros(2))
    rgb = sample.rgb
    mask = sample.mask
    if rng.random() < 0.25:  # The corner of another crop is mostly background.
        top, left = rng.choice([0, CANVAS_SIZE * 5 // 8], 2)
        corner = samples[rng.integers(len(samples))].rgb[top:, left:][
            : CANVAS_SIZE * 3 // 8, : CANVAS_SIZE * 3 // 8
        ]
        rgb = paste_object(cv2.resize(corner, mask.shape), sample)
    if rng.random() < 0.3:
        rgb = paste_object(
            paste_object(rgb, sample_neighbor(rng, samples, original, rng.uniform(0.6, 1))), sample
        )
    if rng.random() < 0.3:
        occluder = sample_neighbor(rng, samples, original, rng.uniform(0.9, 1.4))
        if (mask * occluder.mask).sum() < 0.6 * mask.sum():
            rgb = paste_object(rgb, occluder)
            mask = mask * (1 - occluder.mask)
    if rng.random() < 0.15:
        is_inside = draw_box(
            np.where(
                np.arange(4) == rng.choice([0, 2, 3]),
                CANVAS_SIZE * rng.uniform(0.35, 0.65),
                (0, 0, CANVAS_SIZE, CANVAS_SIZE),
            )
        )
        if (mask * is_inside).sum() > 0.25 * mask.sum():
            rgb = rgb * is_inside[..., None]
            mask = mask * is_inside
    if rng.random() < 0.3:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 2))
    box = get_bounding_box(mask)
    box += np.tile(box[2:] - box[:2], 2) * rng.normal((-0.01, -0.01, 0.01, 0.01), 0.03)
    return replace(sample, rgb=rgb, mask=mask, box=box)


def create_network() -> MaskNetwork:
    """Return a network with the pretrained encoder, whose batch norms are folded into its convolutions."""
    weights = load_file(hf_hub_download(ENCODER, "model.safetensors"))
    network = MaskNetwork()
    for name, module in network.encoder.named_modules():
        if isinstance(module, torch.nn.Conv2d):
            conv_name = name.replace("shortcut", "downsample.0")
            norm_name = name.replace("shortcut", "downsample.1").replace("conv", "bn")
            mean, variance, gain, bias = (
                weights[f"{norm_name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
            )
            fused = torch.nn.utils.fuse_conv_bn_weights(
                weights[f"{conv_name}.weight"], None, mean, variance, 1e-5, gain, bias
            )
            module.load_state_dict(dict(zip(("weight", "bias"), fused, strict=True)))
    torch.nn.init.normal_(network.shape_priors, std=0.1)
    return network.to(memory_format=torch.channels_last)


def compute_loss(network: MaskNetwork, batch: list[Sample]) -> torch.Tensor:
    regions = [(sample, compute_crop_region(sample.box)) for sample in batch]
    crops = np.stack([crop_region(sample.rgb, region, CROP_SIZE) for sample, region in regions])
    masks = np.stack([crop_region(sample.mask, region, CROP_SIZE // 2) for sample, region in regions])
    logits = network(torch.from_numpy(crops), torch.tensor([sample.shape_class for sample in batch]))
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(masks))


def print_scores(network: MaskNetwork, samples: list[Sample]) -> None:
    """Print the mean IoU of the network's masks, and of the plain boxes, with the labels of `samples`."""
    scores = []
    for sample in samples:
        ((region, logits),) = network.segment_boxes(
            sample.rgb, sample.box[None], np.array([sample.shape_class]), False
        )
        expected = crop_region(sample.mask, region, CROP_SIZE) > 0.5
        box_mask = crop_region(draw_box(sample.box).astype(np.float32), region, CROP_SIZE) > 0.5
        scores.append(
            (compute_iou(cv2.resize(logits, expected.shape) > 0, expected), compute_iou(box_mask, expected))
        )
    shape_classes = np.array([sample.shape_class for sample in samples])
    for index in np.unique(shape_classes):
        class_scores = np.array(scores)[shape_classes == index]
        network_iou, box_iou = class_scores.mean(axis=0)
        print(
            f"{SHAPE_CLASSES[index]} ({len(class_scores)}): IoU {network_iou:.3f}, box {box_iou:.3f}",
            flush=True,
        )


def is_held_out(sample: Sample) -> bool:
    return sample.source != SYNTHETIC_SOURCE and zlib.crc32(sample.source.encode()) % 6 == 0


def compute_sampling_weights(samples: list[Sample]) -> np.ndarray:
    shape_classes = np.array([sample.shape_class for sample in samples])
    weights = np.array([SYNTHETIC_WEIGHT if sample.source == SYNTHETIC_SOURCE else 1 for sample in samples])
    weights = (
        weights
        * np.take(CLASS_PROBABILITIES, shape_classes)
        / np.bincount(shape_classes, weights)[shape_classes]
    )
    return weights / weights.sum()


def train_network(label_directory: Path, output_path: Path, step_count: int) -> None:
    labelled_samples = load_samples(label_directory)
    samples = [sample for sample in labelled_samples if not is_held_out(sample)]
    weights = compute_sampling_weights(samples)
    torch.manual_seed(0)
    network = create_network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=step_count, pct_start=0.1)
    components = network, optimizer, schedule
    checkpoint_path = label_directory / f"checkpoint_{step_count}.pt"
    if checkpoint_path.exists():
        for component, state in zip(components, torch.load(checkpoint_path), strict=True):
            component.load_state_dict(state)
    for step in range(schedule.last_epoch + 1, step_count + 1):
        rng = np.random.default_rng(step)
        indices = rng.choice(len(samples), BATCH_SIZE, p=weights)
        optimizer.zero_grad()
        compute_loss(
            network.train(), [augment_sample(rng, samples, samples[index]) for index in indices]
        ).backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0 or step == step_count:
            print(f"Step {step} on {len(samples)} objects. Held out:")
            print_scores(network.eval(), list(filter(is_held_out, labelled_samples)))
            torch.save([component.state_dict() for component in components], checkpoint_path)
    save_file(
        {name: weight.half().contiguous() for name, weight in network.state_dict().items()}, output_path
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case "label", photo_directory, label_directory:
            Path(label_directory).mkdir(exist_ok=True)
            label_photos(Path(photo_directory), Path(label_directory))
        case "render", label_directory:
            render_labels(Path(label_directory))
        case "train", label_directory, output_path, *step_count:
            train_network(
                Path(label_directory), Path(output_path), int(step_count[0]) if step_count else 2000
            )
        case _:
            sys.exit(__doc__)
