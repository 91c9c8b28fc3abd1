import numpy as np
import pytest
from scipy.linalg import sqrtm
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from stages.evaluate.metrics.image import compute_frechet_distance, compute_psnr, compute_ssim


@pytest.mark.parametrize("seed", range(4))
def test_psnr_and_ssim_match_scikit_image(seed):
    rng = np.random.default_rng(seed)
    target = rng.integers(80 * seed, 256, (*rng.integers(32, 90, 2), 3), np.uint8)
    predicted = (target + rng.normal(0, 20 / (1 + seed), target.shape)).clip(0, 255).astype(np.uint8)
    expected_ssim = structural_similarity(target, predicted, channel_axis=2)
    assert compute_psnr(predicted, target) == pytest.approx(peak_signal_noise_ratio(target, predicted))
    assert compute_ssim(predicted, target) == pytest.approx(expected_ssim, abs=1e-4)
    assert (compute_psnr(target, target), compute_ssim(target, target)) == pytest.approx((100, 1))


@pytest.mark.parametrize("seed", range(3))
def test_frechet_distance_matches_matrix_square_root_formula(seed):
    rng = np.random.default_rng(seed)
    features, true_features = (
        rng.normal(seed, 1, (count, 12)) @ rng.normal(size=(12, 12)) for count in (40, 70)
    )
    a = np.cov(features.T)
    b = np.cov(true_features.T)
    mean_term = np.square(features.mean(0) - true_features.mean(0)).sum()
    expected = mean_term + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert compute_frechet_distance(features, true_features) == pytest.approx(expected)
    assert compute_frechet_distance(true_features, true_features) == pytest.approx(0, abs=1e-6)
