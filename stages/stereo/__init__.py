"""Multi-view stereo: dense depth, sky, ground plane and ego-vehicle masks for posed photos."""

from stages.stereo.dense_depth import densify, estimate
from stages.stereo.settings import StereoReport, StereoSettings

__all__ = ["StereoReport", "StereoSettings", "densify", "estimate"]
