"""Retrieval of the photos that condition a camera or a chunk, for generation, training and evaluation."""

from stages.grounding.retriever import Reference, Street, compute_max_useful_width, render_path

__all__ = ["Reference", "Street", "compute_max_useful_width", "render_path"]
