"""Autoregressive video generation with retrieval-augmented conditioning."""

from stages.rollout.options import Ablation
from stages.rollout.world_model import WorldModel

__all__ = ["Ablation", "WorldModel"]
