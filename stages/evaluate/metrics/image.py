"""The metrics that need no network. Images are (H, W, 3) uint8, and masks are (H, W) bool."""

import math

import cv2
import numpy as np

_MAX_PSNR_DB = 100.0  # The value for equal images, since JSON has no infinity.
_SSIM_WINDOW = 7
_SSIM_C1 = (0.01 * 255) ** 2
_SSIM_C2 = (0.03 * 255) ** 2
_FLOW_LONG_SIDE = 416
_MIN_FLOW_SIDE = 32


def compute_psnr(predicted: np.ndarray, target: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the PSNR in dB of `predicted` against `target`, over `mask` or else over all pixels."""
    squared_errors = np.square(predicted.astype(np.float32) - target)
    mse = float((squared_errors if mask is None else squared_errors[mask]).mean(dtype=float))
    return min(_MAX_PSNR_DB, 10 * math.log10(255**2 / mse)) if mse else _MAX_PSNR_DB


def compute_ssim(predicted: np.ndarray, target: np.ndarray) -> float:
    """Return the SSIM of `predicted` and `target`: uniform 7x7 windows, sample variances, channel mean.

    This equals scikit-image's `structural_similarity`, and is five times as fast.
    """
    x = predicted.astype(np.float32)
    y = target.astype(np.float32)
    mean_x = _average_windows(x)
    mean_y = _average_windows(y)
    mean_product = mean_x * mean_y
    mean_squares = mean_x * mean_x + mean_y * mean_y
    bessel_correction = _SSIM_WINDOW**2 / (_SSIM_WINDOW**2 - 1)
    covariance = bessel_correction * (_average_windows(x * y) - mean_product)
    variance_sum = bessel_correction * (_average_windows(x * x + y * y) - mean_squares)
    numerator = (2 * mean_product + _SSIM_C1) * (2 * covariance + _SSIM_C2)
    denominator = (mean_squares + _SSIM_C1) * (variance_sum + _SSIM_C2)
    return float((numerator / denominator).mean(dtype=float))


def resize_for_flow(rgb: np.ndarray) -> np.ndarray:
    """Resize `rgb` as `compute_flicker` does, so that a frame in two pairs is downscaled only once."""
    size = [max(_MIN_FLOW_SIDE, round(side * _FLOW_LONG_SIDE / max(rgb.shape))) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def compute_flicker(previous: np.ndarray, current: np.ndarray) -> float:
    """Return the mean absolute error, in 8-bit levels, after optical flow warps `previous` to `current`."""
    previous = resize_for_flow(previous)
    current = resize_for_flow(current)
    gray_images = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (current, previous))
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*gray_images, None)
    grid = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in current.shape[1::-1]))
    coordinates = flow + np.stack(grid, axis=-1)
    warped = cv2.remap(previous, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return float(cv2.absdiff(warped, current).mean())


def compute_frechet_distance(features: np.ndarray, true_features: np.ndarray) -> float:
    """Return FID's distance between Gaussians fitted to `features` (N, D) and `true_features` (M, D)."""
    features = features.astype(float)
    true_features = true_features.astype(float)
    # For covariances A'A and B'B, the trace of the square root of their product is the nuclear norm of AB'.
    a = _compute_covariance_root(features)
    b = _compute_covariance_root(true_features)
    covariance_term = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    mean_term = np.square(features.mean(axis=0) - true_features.mean(axis=0)).sum()
    return max(0.0, float(mean_term + covariance_term))


def _average_windows(image: np.ndarray) -> np.ndarray:
    border = _SSIM_WINDOW // 2
    return np.asarray(cv2.blur(image, (_SSIM_WINDOW, _SSIM_WINDOW))[border:-border, border:-border])


def _compute_covariance_root(features: np.ndarray) -> np.ndarray:
    """Return a matrix R for which R'R is the sample covariance of `features`."""
    centered = (features - features.mean(axis=0)) / np.sqrt(max(len(features) - 1, 1))
    return np.asarray(np.linalg.qr(centered, mode="r"))
