"""Faces and number plates are hidden before a picture is stored. docs/privacy.md is the manual."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np

from stages.anonymization.finding import Detector, find
from stages.anonymization.hiding import Marker, hide
from stages.anonymization.nadir import mask_nadir
from stages.errors import InputError
from stages.workers import threads

__all__ = ["BLUR_MEMORY_GB", "announce", "blur", "mask_nadir", "pictures_at_once", "side_by_side"]

log = logging.getLogger(__name__)

BLUR_MEMORY_GB = 1.5

_MOST_AT_ONCE = 8  # each thread holds a decoded picture
_LOADING = threading.Lock()


def blur(rgb: np.ndarray, detector: str, *, is_panorama: bool = False) -> np.ndarray:
    """A copy of a picture (H, W, 3) uint8 without faces and number plates. Threads may call it."""
    with _LOADING:
        boxes, marker = load_networks(detector)
    return hide(marker, rgb, *find(boxes, rgb, is_panorama), is_panorama)


def pictures_at_once() -> int:
    return min(_MOST_AT_ONCE, threads())


@contextmanager
def side_by_side(blurs: bool) -> Iterator[Executor]:
    """Threads that take a picture each. torch's own would round differently for each number of them."""
    with ExitStack() as stack:
        if blurs:
            import torch

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        pool = ThreadPoolExecutor(pictures_at_once())
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool


def announce(detector: str) -> None:
    log.info("Blurring faces and number plates with %s. --no-blur is for pictures blurred already.", detector)


@cache
def load_networks(name: str) -> tuple[Detector, Marker]:
    try:
        import torch

        from stages.vision.detr import Detr
        from stages.vision.plates import PlateNetwork

        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return Detr(name, device), PlateNetwork.bundled().chances
    except Exception as error:  # the hub, the weights and torch each fail in their own ways
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Stopped, so that no unblurred picture is stored: the detector {name} cannot be loaded "
            f"({reason}). Connect once to download it (160 MB), give a folder with a copy as --detector, "
            "or add --no-blur if the pictures are blurred already."
        ) from error
