"""The resolution of model names and model cards. It does not import torch, which takes seconds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from stages.errors import InputError
from stages.model.config import RELEASED_MODEL_ID, omit_if_default
from stages.utils.hashing import compute_fingerprint, format_file_signature
from stages.utils.settings import Settings

CHECKPOINT_FILENAME = "model.safetensors"
RELEASED_FILENAME = "model.pt"
BUNDLED_CHECKPOINTS = {
    name: Path(__file__).parents[1] / "weights" / f"{name}.safetensors" for name in ("mini", "interpolator")
}


class ModelCard(Settings):
    """A TOML file that names weights and overrides parts of their config. Paths are relative to the file."""

    weights: str = Field(description="Any model name except another model card.")
    vae: str | None = Field(None, description="Hub id or directory of the Wan VAE.")
    text_encoder: str | None = Field(None, description="Hub id or directory of the text encoder.")
    light_codec: str | None = Field(None, description="TAEHV weights that replace the VAE of a causal model.")
    layout: dict[str, Any] | None = Field(None, description="Overrides of the model's layout.")
    sampler: dict[str, Any] | None = Field(None, description="Overrides of the model's sampler.")
    use_gsplat: bool = omit_if_default(
        False, "Splat the warp with gsplat instead of torch. It requires CUDA."
    )

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the card at `path`, and resolve each of its names that is an existing path."""
        card = cls.load(path)
        paths = {key: path.parent / name for key, name in card if name and isinstance(name, str)}
        resolved = {key: str(candidate.resolve()) for key, candidate in paths.items() if candidate.exists()}
        return card.model_copy(update=resolved)

    @property
    def config_changes(self) -> dict[str, Any]:
        """The argument for `ModelConfig.apply_changes`."""
        return self.model_dump(exclude={"weights", "use_gsplat"}, exclude_none=True)


def read_model_card(name: str) -> ModelCard | None:
    """Return the model card that the model `name` refers to, or None if `name` is no TOML file."""
    return ModelCard.from_file(Path(name)) if name.endswith(".toml") else None


def locate_checkpoint(name: str, task: str = "world") -> Path | None:
    """Return the file of a bundled model, a checkpoint or a checkpoint's directory.

    The result is None for the Hub id of the released model. Any other `name` raises InputError.
    """
    path = Path(name)
    for candidate in (
        BUNDLED_CHECKPOINTS.get(name, path),
        path / CHECKPOINT_FILENAME,
        path / RELEASED_FILENAME,
    ):
        if candidate.is_file():
            return candidate
    if name == RELEASED_MODEL_ID:
        return None
    choices = f"warp, mini, {RELEASED_MODEL_ID}" if task == "world" else task
    raise InputError(f"No model '{name}'. Choose {choices}, or a checkpoint from swm train.")


def get_model_version(name: str, task: str = "world") -> str:
    """Return a fingerprint that changes with the weights or the model card of `name`, which must exist."""
    card = read_model_card(name)
    path = locate_checkpoint(card.weights if card else name, task)
    return compute_fingerprint(card, path and format_file_signature(path))


def load_cached_first[Loaded](load: Callable[..., Loaded], *args: Any, **kwargs: Any) -> Loaded:
    """Call the Hugging Face loader `load`, and contact the Hub only if its files are not cached.

    A model therefore does not change once it has been downloaded.
    """
    try:
        return load(*args, **kwargs, local_files_only=True)
    except OSError:
        return load(*args, **kwargs)
