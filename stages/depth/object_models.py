"""The networks that the depth stage finds objects with. A rerun with no work imports this module."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from stages.depth.settings import DepthSettings
from stages.errors import InputError
from stages.instances.method import InstanceMethod, get_bundled_segmenter_digest
from stages.store.database import Database
from stages.store.weights import get_weights_digest
from stages.vision import BUNDLED_SEGMENTER, DEFAULT_DETECTOR


class ModelLoadError(InputError):
    """The detector or the segmenter cannot be loaded."""


@contextmanager
def translate_load_errors(option: str, name: str) -> Iterator[None]:
    """Raise ModelLoadError if the block fails to load the model `name` of the setting `option`."""
    try:
        yield
    except Exception as error:  # The Hub client, safetensors and torch each have their own exceptions.
        cause = error.__cause__ if isinstance(error, InputError) and error.__cause__ else error
        reason = str(cause).partition("\n")[0].rstrip(".")
        raise ModelLoadError(
            f"The {option} {name} cannot be loaded ({reason}). Connect once to download it, "
            f"pass a directory with a copy as --{option}, or add --no-objects."
        ) from error


def resolve_instance_method(db: Database, settings: DepthSettings) -> InstanceMethod | None:
    """Return the method for `settings`, or None if they disable objects.

    This downloads a model that `settings` name, if its weights are not known yet.
    """
    if not settings.objects:
        return None
    detector = settings.detector
    is_bundled = settings.segmenter == BUNDLED_SEGMENTER
    return InstanceMethod(
        detector=detector or DEFAULT_DETECTOR,
        detector_digest=_get_digest(db, detector) if detector else None,
        segmenter=settings.segmenter,
        segmenter_digest=get_bundled_segmenter_digest()
        if is_bundled
        else _get_digest(db, settings.segmenter),
    )


def _get_digest(db: Database, name: str) -> str:
    return get_weights_digest(db, name, partial(_download_model, name))


def _download_model(name: str) -> None:
    from huggingface_hub import snapshot_download

    with suppress(Exception):  # The failure is reported when a worker loads the model.
        snapshot_download(name, allow_patterns=["config.json", "*.safetensors"])
