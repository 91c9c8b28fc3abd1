"""Pretrained image networks for anonymization, objects and evaluation. Only the submodules import torch."""

from stages.vision.model_names import BUNDLED_SEGMENTER, DEFAULT_DETECTOR

__all__ = ["BUNDLED_SEGMENTER", "DEFAULT_DETECTOR"]
