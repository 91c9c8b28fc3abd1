"""Recovery of the settings of clips from swm 0.2 and earlier, which did not store them.

A clip's id is a fingerprint of its settings, so a candidate that reproduces a stored id is correct.
"""

from typing import Any

import numpy as np

from stages.errors import CorruptFileError
from stages.interpolate.clip_planning import compute_clip_id, get_synthesis_inputs, plan_clips
from stages.interpolate.clip_synthesis import load_interpolator
from stages.interpolate.settings import InterpolateSettings
from stages.model.loading.registry import get_model_version
from stages.store.clips import load_clip
from stages.store.database import Database
from stages.store.spatial_index import SpatialIndex

_CANDIDATE_STEPS_M = [step / 20 for step in range(2, 201)]


def recover_settings(db: Database, clip_ids: set[str], device: str) -> dict[str, Any]:
    """Return the `method`, `size`, `fps` and `step_m` of `clip_ids`, or {} if no candidate matches.

    The bundled interpolator is loaded on `device` if its checksum is needed.
    """
    try:
        clip = load_clip(db, min(clip_ids))
        entries = SpatialIndex.load(db).entries
    except CorruptFileError:  # The update reports the file.
        return {}
    start = clip.info.poses[0]
    first_row = np.hypot(entries["lat"] - start.lat, entries["lon"] - start.lon).argmin()
    sequence = np.sort(entries[entries["sequence"] == entries["sequence"][first_row]], order="step")
    defaults = InterpolateSettings()
    height, width = clip.rgb.shape[1:3]
    for method in "render", "freeze", "concat":
        weights_checksum = ""
        if method != "render":
            model_version = get_model_version(defaults.model, "interpolator")
            weights_checksum = load_interpolator(defaults.model, device, model_version).compute_checksum()
        for step_m in _CANDIDATE_STEPS_M:
            values = {"method": method, "size": (width, height), "fps": clip.info.fps, "step_m": step_m}
            candidate = defaults.model_copy(update=values)
            spec = next(plan_clips(sequence, candidate), None)
            if (
                spec
                and compute_clip_id(db, get_synthesis_inputs(candidate, weights_checksum), spec) in clip_ids
            ):
                return values
    return {}
