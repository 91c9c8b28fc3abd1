"""A mock of Depth Anything 3 that returns ground-truth views in a random frame and scale."""

from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np


class DepthAnything3:
    @classmethod
    def from_pretrained(cls, name):
        model = cls()
        model.views = dict(np.load(Path(name) / "views.npz"))
        model.call_log = Path(name) / "calls.txt"
        model.rng = np.random.default_rng(0)
        return model

    def to(self, device):
        return self

    def inference(self, image, process_res=504):
        print("[INFO ] The real model logs to stdout.")
        (shape,) = {view.shape[:2] for view in image}
        assert max(shape) == process_res and shape[0] % 14 == shape[1] % 14 == 0
        with self.call_log.open("a") as call_log:
            print(len(image), file=call_log)
        rows = [self._find_view(view) for view in image]
        scale = self.rng.uniform(0.05, 0.2)
        world_transform = np.eye(4)
        world_transform[:3] = np.c_[cv2.Rodrigues(self.rng.normal(size=3))[0], self.rng.normal(size=3)]
        extrinsics = self.views["world_to_camera"][rows] * [1, 1, 1, scale] @ world_transform
        depth = np.minimum(self.views["z_depth"][rows], 200) * scale
        return SimpleNamespace(
            depth=depth.astype(np.float32),
            conf=np.full(depth.shape, 4, np.float32),
            sky=None,
            extrinsics=extrinsics.astype(np.float32),
            intrinsics=np.array([np.diag([focal, focal, 1]) for focal in self.views["focal"][rows]]),
            is_metric=0,
        )

    def _find_view(self, rgb):
        thumbnail = cv2.resize(rgb, (16, 16), interpolation=cv2.INTER_AREA)
        return np.abs(self.views["thumbnail"] - thumbnail.astype(float)).sum(axis=(1, 2, 3)).argmin()
