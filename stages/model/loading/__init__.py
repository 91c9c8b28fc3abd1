"""Model names, checkpoints, pretrained components and the conversion of third-party weights."""
