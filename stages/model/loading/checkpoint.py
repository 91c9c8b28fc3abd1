"""Checkpoints: one safetensors file that contains the weights of a model and its config."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from stages.errors import InputError
from stages.model.config import ModelConfig
from stages.model.loading.components import load_autoencoder
from stages.model.loading.registry import locate_checkpoint, read_model_card
from stages.model.loading.released import load_released_weights, read_released_config
from stages.model.tensors import TensorDict
from stages.model.video_model import GuidedModel, VaeModel, VideoModel
from stages.scenarios import LAYERS
from stages.utils.filesystem import atomic_write
from stages.utils.integrity import compute_tensor_checksum, translate_decode_errors
from stages.utils.serialization import require_supported_format

FORMAT_VERSION = 1
LAYER_CHANNEL_COUNT = len(LAYERS) + 1
"""The feature layers of the guide, followed by the mask of the pixels that a photo covers."""


def create_model(config: ModelConfig, scenarios: tuple[str, ...] = (), prompt_count: int = 0) -> VideoModel:
    """Create a randomly initialized model of the family of `config`. See VideoModel for the parameters."""
    if config.has_guided_decoder:
        return GuidedModel(config, scenarios, prompt_count, LAYER_CHANNEL_COUNT)
    return VaeModel(config, scenarios, prompt_count, LAYER_CHANNEL_COUNT, load_autoencoder)


@dataclass(frozen=True)
class Checkpoint:
    """A model whose config is known, but whose weights have not been read or even downloaded."""

    name: str
    config: ModelConfig
    read_weights: Callable[[], TensorDict]
    scenarios: tuple[str, ...] = ()
    use_gsplat: bool = False  # A model card sets this. It is never stored with the weights.

    @classmethod
    def from_network(
        cls, name: str, config: ModelConfig, load_network_weights: Callable[[str], TensorDict]
    ) -> Self:
        """Wrap third-party weights. `load_network_weights(name)` returns those of the transformer only."""

        def read_weights() -> TensorDict:
            weights = {f"network.{key}": weight for key, weight in load_network_weights(name).items()}
            weights["no_prompt"] = torch.zeros(config.text_tokens, config.network.token_width)
            weights["wordings"] = torch.zeros(0, config.network.token_width)
            return weights

        return cls(name, config, read_weights)

    def apply_changes(self, changes: dict[str, Any]) -> Self:
        """Return a copy whose config has `changes`, as in `ModelConfig.apply_changes`."""
        return replace(self, config=self.config.apply_changes(changes))

    def load(self, device: torch.device | None = None) -> VideoModel:
        """Read the weights, and prepare the model for inference on `device`, by default the CPU."""
        # Random initialization of a large model would take a minute and double its memory.
        skip_initialization = not self.config.has_guided_decoder
        with translate_decode_errors(partial(_create_corruption_error, self.name)):
            weights = self.read_weights()
            with torch.device("meta" if skip_initialization else "cpu"):
                model = create_model(self.config, self.scenarios, len(weights["wordings"]))
            model.load_state_dict(weights, assign=skip_initialization)
        model.no_prompt = model.no_prompt.float()
        return model.eval().prepare_for_inference(device or torch.device("cpu"))


def open_checkpoint(name: str, task: str = "world") -> Checkpoint:
    """Open a model that was trained for `task`, without reading its weights.

    `name` is a bundled model, the Hub id of the released model, a checkpoint, its directory, or a model card.
    """
    card = read_model_card(name)
    if card is None:
        return _open_weights(name, task)
    checkpoint = _open_weights(card.weights, task).apply_changes(card.config_changes)
    return replace(checkpoint, use_gsplat=card.use_gsplat)


def load_model(name: str, task: str = "world") -> VideoModel:
    """Load the model `name`, as in `open_checkpoint`, in float32 on the CPU."""
    return open_checkpoint(name, task).load()


def save_model(model: VideoModel, path: Path, weights: Mapping[str, Tensor] | None = None) -> None:
    """Write `weights`, by default those of `model`, to `path` with the config of `model`.

    The weights are stored in half precision, which halves the file and changes no frame.
    """
    header = {
        "format": FORMAT_VERSION,
        "config": model.config.model_dump(),
        "scenarios": model.scenarios,
        "layers": LAYERS,
    }
    half_weights = {
        key: weight.half().contiguous() for key, weight in (weights or model.state_dict()).items()
    }
    header["crc32"] = compute_tensor_checksum(half_weights, json.dumps(header))
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(save(half_weights, {"swm": json.dumps(header)}))


def _open_weights(name: str, task: str) -> Checkpoint:
    path = locate_checkpoint(name, task)
    if path and path.suffix != ".pt":
        checkpoint = _open_safetensors(path)
    else:
        source = str(path or name)
        checkpoint = Checkpoint.from_network(source, read_released_config(source), load_released_weights)
    if checkpoint.config.task != task:
        raise InputError(f"{name} was trained for the task '{checkpoint.config.task}', not '{task}'.")
    return checkpoint


def _require_readable_file(path: Path) -> None:
    """The error of safetensors for a path that it cannot open is indistinguishable from corruption."""
    try:
        str(path).encode()
        path.open("rb").close()
    except UnicodeEncodeError:
        message = f"Cannot read the checkpoint {str(path)!r}: its path is not UTF-8. Rename it."
        raise InputError(message) from None
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error


def _open_safetensors(path: Path) -> Checkpoint:
    _require_readable_file(path)
    with translate_decode_errors(partial(_create_corruption_error, path)), safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["swm"])
        require_supported_format(path, header["format"], FORMAT_VERSION)
        config = ModelConfig(**header["config"])
        if config.has_guided_decoder and tuple(header["layers"]) != LAYERS:
            raise InputError(f"{path} was trained on other feature layers than this version of swm computes.")
        return Checkpoint(
            str(path), config, partial(_read_safetensors, path, header), tuple(header["scenarios"])
        )


def _read_safetensors(path: Path, header: dict[str, Any]) -> TensorDict:
    weights = load_file(path)
    metadata = json.dumps({key: value for key, value in header.items() if key != "crc32"})
    if "crc32" in header and header["crc32"] != compute_tensor_checksum(weights, metadata):
        raise _create_corruption_error(path)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise InputError(
            f"{path} contains weights that are not finite: it is corrupt, or its training diverged."
        )
    return weights


def _create_corruption_error(name: str | Path) -> InputError:
    return InputError(f"{name} is corrupt, or is not a swm checkpoint.")
