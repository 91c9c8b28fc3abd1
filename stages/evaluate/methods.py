"""The methods under evaluation, one per row of the table: networks, baselines and external videos."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stages.errors import InputError
from stages.evaluate.cases import EvaluationCase
from stages.evaluate.external_videos import check_external_videos, read_external_video
from stages.evaluate.settings import ABLATION_FIELDS, NEAREST_BASELINE, WARP_BASELINE, EvaluateSettings
from stages.grounding import Street, render_path
from stages.model.loading.registry import get_model_version
from stages.utils.hashing import compute_fingerprint, format_file_signature

if TYPE_CHECKING:
    from stages.rollout import Ablation, WorldModel

Images = Iterable[np.ndarray]  # Each is (H, W, 3) uint8.


@dataclass(frozen=True)
class EvaluatedMethod:
    name: str
    generate_frames: Callable[[Street, EvaluationCase], Images]  # Returns one frame per camera.
    version: str = ""  # A fingerprint of the weights or the videos.
    apply_guardrail: Callable[[Images], Images] | None = (
        None  # For images saved next to this method's frames.
    )


@dataclass(frozen=True)
class _NetworkRunner:
    """Runs the network `name`, which each process loads on first use."""

    name: str
    version: str
    ablation: "Ablation"
    settings: EvaluateSettings

    def generate_frames(self, street: Street, case: EvaluationCase) -> Iterator[np.ndarray]:
        world = load_world_model(self.name, self.settings.device, self.version)
        fps = case.fps or self.settings.fps
        camera_paths = [case.cameras] if case.fps else [[camera] for camera in case.cameras]
        for cameras in camera_paths:
            yield from world.stream(street, cameras, fps=fps, seed=self.settings.seed, ablation=self.ablation)

    def apply_guardrail(self, images: Images) -> Images:
        return load_world_model(self.name, self.settings.device, self.version).apply_guardrail(images)


def create_methods(settings: EvaluateSettings, cases: list[EvaluationCase]) -> list[EvaluatedMethod]:
    """Return the methods that `settings` names, in order, followed by the baselines.

    Raises InputError for an unusable checkpoint, or for an external video that does not match `cases`.
    """
    methods = []
    for directory in settings.videos:
        version = compute_fingerprint([format_file_signature(path) for path in sorted(directory.rglob("*"))])
        check_external_videos(directory, cases)
        methods.append(EvaluatedMethod(str(directory), partial(_read_frames, directory), version))
    for name in dict.fromkeys([*settings.models, WARP_BASELINE, NEAREST_BASELINE]):
        if name == WARP_BASELINE:
            methods.append(EvaluatedMethod(name, _render_warp))
        elif name == NEAREST_BASELINE:
            methods.append(EvaluatedMethod(name, _render_nearest_photo))
        else:
            methods += _create_network_methods(name, settings)
    return methods


@cache
def load_world_model(name: str, device: str, _version: str) -> "WorldModel":
    """Load the model `name` onto `device` once per process. `_version` is only part of the cache key."""
    from stages.rollout import WorldModel

    return WorldModel.load(name, device)


def _read_frames(directory: Path, _street: Street, case: EvaluationCase) -> Images:
    return read_external_video(directory, case)


def _render_warp(street: Street, case: EvaluationCase) -> Images:
    return (frame.rgb for frame in render_path(street, case.cameras))


def _render_nearest_photo(street: Street, case: EvaluationCase) -> Images:
    """Yield the nearest photo, rotated to each camera's orientation but not translated."""
    return (street.lookahead(camera).rgb for camera in case.cameras)


def _create_network_methods(name: str, settings: EvaluateSettings) -> list[EvaluatedMethod]:
    # torch takes seconds to import, and the baselines do not need it.
    from stages.model.loading.checkpoint import open_checkpoint
    from stages.model.tensors import choose_device

    choose_device(settings.device)
    config = open_checkpoint(name).config
    version = get_model_version(name)
    methods = []
    for row_name, ablation in _create_ablations(name, settings.ablations, config.layout.references).items():
        runner = _NetworkRunner(name=name, version=version, ablation=ablation, settings=settings)
        methods.append(
            EvaluatedMethod(
                name=row_name,
                generate_frames=runner.generate_frames,
                version=version,
                apply_guardrail=runner.apply_guardrail if config.has_guardrail else None,
            )
        )
    return methods


def _create_ablations(
    model_name: str, ablation_names: tuple[str, ...], max_references: int
) -> dict[str, "Ablation"]:
    """Return the ablations by row name, starting with the full model."""
    from stages.rollout import Ablation

    if "all" in ablation_names:
        ablation_names = (*ABLATION_FIELDS, *(f"k={count}" for count in range(1, max_references)))
    ablations = {model_name: Ablation()}
    for name in ablation_names:
        fields = ABLATION_FIELDS.get(name) or {"references": int(name.removeprefix("k="))}
        if fields.get("references", 0) > max_references:
            raise InputError(
                f"{model_name} takes at most {max_references} references, so the ablation {name} is invalid."
            )
        ablations[f"{model_name}, {name}"] = Ablation(**fields)
    return ablations
