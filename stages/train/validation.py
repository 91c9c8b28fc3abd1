"""Validation videos of held-out examples, generated from a checkpoint by the inference code."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from stages.formats.video_writer import write_animated_webp
from stages.model.loading.checkpoint import open_checkpoint
from stages.model.loading.components import load_guardrail
from stages.rollout.autoregressive import generate_frames
from stages.rollout.options import SamplingOptions
from stages.train.examples import Example
from stages.train.sequences import load_target_sequence
from stages.train.settings import TrainSettings
from stages.utils.filesystem import atomic_write

_MIN_TRAINING_EXAMPLES_PER_HELD_OUT = 4


def split_examples(examples: Sequence[Example], validation_count: int) -> tuple[list[Example], list[Example]]:
    """Return the training examples and up to `validation_count` held-out ones, at most a fifth."""
    count = min(validation_count, len(examples) // (_MIN_TRAINING_EXAMPLES_PER_HELD_OUT + 1))
    held_out = sorted(examples, key=lambda example: (example.source == "driving", example.fingerprint))[
        :count
    ]
    return [example for example in examples if example not in held_out], held_out


def validate_checkpoint(
    examples: Sequence[Example],
    settings: TrainSettings,
    device: torch.device,
    checkpoint_path: Path,
    step: int,
) -> dict[str, float]:
    """Generate `examples` with the checkpoint of `step`, and return their mean PSNR.

    Each video is written to validation/ beside `checkpoint_path`, with the ground truth above it.
    """
    if not examples:
        return {}
    model = open_checkpoint(str(checkpoint_path), settings.model.task).load(device)
    guardrail = load_guardrail(model.config, device)
    settings = settings.model_copy(update={"model": model.config})
    psnrs = []
    for index, example in enumerate(examples):
        sequence = load_target_sequence(example, settings, np.random.default_rng(0))
        if not sequence.builder:
            continue
        targets = zip(sequence.cameras, sequence.targets, strict=True)
        options = SamplingOptions(
            get_text=lambda _: model.no_prompt[None],
            fps=sequence.fps,
            fixed_frames={camera: rgb for camera, rgb in targets if camera in sequence.fixed_cameras},
        )
        frames = generate_frames(model, sequence.builder, sequence.cameras, options)
        video = np.stack(list(guardrail.filter_frames(frames)))
        psnrs.append(cv2.PSNR(video.ravel(), sequence.targets.ravel()))
        with atomic_write(
            checkpoint_path.parent / "validation" / f"{step:06}-{index}.webp"
        ) as temporary_path:
            write_animated_webp(temporary_path, np.hstack([sequence.targets, video]), sequence.fps)
    return {"psnr": float(np.mean(psnrs))} if psnrs else {}
