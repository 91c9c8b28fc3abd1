"""The metrics of the evaluate stage. Only `networks` and `dynamic_masks` import torch."""
