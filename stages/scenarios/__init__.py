"""Weather and disaster effects rendered on images with depth. docs/models.md describes the method."""

from stages.scenarios.effects import SCENARIOS, simulate, wordings
from stages.scenarios.feature_layers import LAYERS, layers
from stages.scenarios.gbuffer import Scene

__all__ = ["LAYERS", "SCENARIOS", "Scene", "layers", "simulate", "wordings"]
