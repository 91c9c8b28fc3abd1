"""A procedural city with exact poses and depth, used as training data, as ground truth and by the demo."""

from stages.synth.city import City
from stages.synth.rendering import RenderedFrame
from stages.synth.settings import SynthSettings
from stages.synth.stage import SynthReport, run

__all__ = ["City", "RenderedFrame", "SynthReport", "SynthSettings", "run"]
