"""Novel-view rendering from posed photos with depth, on the CPU. docs/generate.md describes the method."""

from stages.geometry.warp.renderer import Renderer

__all__ = ["Renderer"]
