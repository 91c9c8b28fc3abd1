"""Poses and depth from Depth Anything 3, which runs in its own Python environment."""

from stages.depth.da3.inference import predict_poses_and_depth
from stages.depth.da3.masking import mask_depth_maps

__all__ = ["mask_depth_maps", "predict_poses_and_depth"]
