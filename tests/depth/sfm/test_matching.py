import numpy as np

from stages.depth.sfm.matching import match_features
from stages.depth.sfm.types import ImageFeatures, normalize_vectors


def test_orientation_binning_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    descriptors = rng.random((400, 128)) ** 4
    orientations = rng.uniform(0, 360, 400)
    permutation = rng.permutation(400)
    first, second = (
        ImageFeatures(
            keypoints=rng.random((400, 2)),
            sigmas=None,
            orientations=(orientations[rows] + rng.uniform(-12, 12, 400)) % 360,
            descriptors=normalize_vectors(descriptors[rows] + rng.normal(0, 0.05, (400, 128))).astype(
                np.float32
            ),
            line_segments=None,
            pixel_size=1e-3,
        )
        for rows in (np.arange(400), permutation)
    )
    matches = match_features(first, second)
    nearest = (first.descriptors @ second.descriptors.T).argmax(axis=1)
    assert len(matches) > 390
    assert (matches[:, 1] == nearest[matches[:, 0]]).all()
