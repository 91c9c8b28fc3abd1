"""The names of pretrained networks. Settings classes import them, so this module must not import torch."""

from pathlib import Path

DEFAULT_DETECTOR = "facebook/detr-resnet-50"

BUNDLED_SEGMENTER = "bundled"
BUNDLED_SEGMENTER_PATH = Path(__file__).with_name("masks.safetensors")
