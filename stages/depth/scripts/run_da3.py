"""A server that runs Depth Anything 3. Its argument is the Hub id or directory of the model."""

import sys
from collections.abc import Callable

import numpy as np
from ipc import ArrayMessage, serve_requests


def create_handler() -> Callable[..., ArrayMessage]:
    """Load the model, and return a function that runs it on `images` (V, H, W, 3) uint8."""
    from depth_anything_3.api import DepthAnything3  # isort: skip
    import torch

    model = DepthAnything3.from_pretrained(sys.argv[1]).to("cuda" if torch.cuda.is_available() else "cpu")

    def predict_views(images: np.ndarray) -> ArrayMessage:
        # H and W are multiples of the patch size, so the model does not resize the images.
        prediction = model.inference(list(images), process_res=max(images.shape[1:3]))
        if prediction.extrinsics is None:
            sys.exit("this checkpoint predicts no poses; choose a multi-view model")
        return {
            "z_depth": prediction.depth,
            "confidence": prediction.conf,
            "sky": np.zeros(prediction.depth.shape, bool) if prediction.sky is None else prediction.sky,
            "world_to_camera": prediction.extrinsics[:, :3],
            "focal": (prediction.intrinsics[:, 0, 0] + prediction.intrinsics[:, 1, 1]) / 2,
            "is_metric": bool(prediction.is_metric),
        }

    return predict_views


if __name__ == "__main__":
    serve_requests(create_handler)
