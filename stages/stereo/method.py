"""The identity of the method that computes depth maps. A rerun with no work imports this module."""

from dataclasses import dataclass
from functools import partial

from stages.stereo.settings import StereoSettings
from stages.store.database import Database
from stages.store.weights import get_weights_digest


@dataclass(frozen=True)
class DepthMethod:
    """How depth maps are computed, and whether they replace imported ones."""

    settings: StereoSettings
    hashed_settings: StereoSettings  # `settings` with a digest of the weights in place of the model's name.
    replace_imported: bool


def resolve_depth_method(
    db: Database, settings: StereoSettings, replace_imported: bool = False
) -> DepthMethod:
    """Return the method for `settings`. This downloads `settings.model` if its weights are not known yet."""
    hashed_settings = settings
    if name := settings.model:
        digest = get_weights_digest(db, name, partial(_download_model, name))
        hashed_settings = settings.model_copy(update={"model": digest})
    return DepthMethod(settings=settings, hashed_settings=hashed_settings, replace_imported=replace_imported)


def _download_model(name: str) -> None:
    from stages.stereo.monocular import create_depth_predictor  # It imports OpenCV and numba.

    create_depth_predictor(name)
