"""The definitions of the metrics."""

from dataclasses import dataclass
from typing import Literal

FEATURE_DIMENSIONS = {"fid": 2048, "fvd": 400, "fd_dinov2": 384}
"""The number of features of each Fréchet distance."""

MASKED_METRICS = ("mpsnr", "mlpips")
"""The metrics that ignore dynamic objects."""

SAM3_MODEL_ID = "facebook/sam3"

_FVD_FRAME_COUNT = 16


@dataclass(frozen=True)
class MetricDefinition:
    """How a metric is displayed. The fields are keys of the stored report."""

    label: str
    unit: str
    better: Literal["higher", "lower"]
    digits: int  # After the decimal point.

    @property
    def heading(self) -> str:
        unit = f" ({self.unit})" if self.unit else ""
        arrow = "↑" if self.better == "higher" else "↓"
        return f"{self.label}{unit} {arrow}"


METRICS = {
    "psnr": MetricDefinition("PSNR", "dB", "higher", 2),
    "ssim": MetricDefinition("SSIM", "", "higher", 3),
    "psnr_static": MetricDefinition("Static PSNR", "dB", "higher", 2),
    "psnr_moving": MetricDefinition("Moving PSNR", "dB", "higher", 2),
    "mpsnr": MetricDefinition("mPSNR", "dB", "higher", 2),
    "mlpips": MetricDefinition("mLPIPS", "", "lower", 3),
    "fid": MetricDefinition("FID", "", "lower", 1),
    "fvd": MetricDefinition("FVD", "", "lower", 1),
    "fd_dinov2": MetricDefinition("FD-DINOv2-S", "", "lower", 1),
    "imaging": MetricDefinition("Imaging quality", "", "higher", 3),
    "flicker": MetricDefinition("Flicker", "levels", "lower", 2),
    "rot_err": MetricDefinition("RotErr", "deg", "lower", 2),
    "trans_err": MetricDefinition("TransErr", "", "lower", 3),
    "rotation_deg": MetricDefinition("Rotation error", "deg", "lower", 2),
    "translation_m": MetricDefinition("Translation error", "m", "lower", 2),
    "posed": MetricDefinition("Frames posed", "", "higher", 2),
}


def get_frames_per_sample(name: str) -> int:
    """Return the number of consecutive frames that give one feature vector of the Fréchet distance `name`."""
    return _FVD_FRAME_COUNT if name == "fvd" else 1
