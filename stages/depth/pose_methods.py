"""The fingerprints of the methods that compute poses. A rerun with no work imports this module."""

import os
import subprocess
import sys
from functools import partial

from stages.depth.settings import POSE_VERSION, DepthSettings
from stages.depth.subprocess_client import get_server_path
from stages.store.database import Database
from stages.store.weights import get_weights_digest
from stages.utils.hashing import compute_fingerprint

METADATA_METHOD_FINGERPRINT = compute_fingerprint(POSE_VERSION, "given", ())


def compute_method_fingerprint(db: Database, settings: DepthSettings) -> str:
    """Return a digest of the settings and weights that the poses depend on, except for imported poses."""
    if settings.poses == "given":
        return METADATA_METHOD_FINGERPRINT
    if settings.poses != "da3":
        return compute_fingerprint(POSE_VERSION, "refine", (settings.solver,))
    digest = get_weights_digest(db, settings.da3.model, partial(_download_da3, settings))
    da3_settings = settings.da3.model_copy(update={"model": digest})
    return compute_fingerprint(POSE_VERSION, "da3", (settings.solver, da3_settings, settings.stereo))


def _download_da3(settings: DepthSettings) -> None:
    """With no input, the script loads the model and exits. A failure is reported later, by inference."""
    python = settings.da3_python.absolute() if settings.da3_python else sys.executable
    is_local_model = os.path.exists(settings.da3.model)  # noqa: PTH110 (Path.exists can raise.)
    if os.access(python, os.X_OK) and not is_local_model:
        command = [python, get_server_path("run_da3"), settings.da3.model]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
