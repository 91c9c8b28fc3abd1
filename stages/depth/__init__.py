"""The depth stage: each photo's instances, metric pose, dense depth map and tracks."""

from stages.depth.report import DepthReport
from stages.depth.settings import DepthSettings
from stages.depth.stage import run

__all__ = ["DepthReport", "DepthSettings", "run"]
