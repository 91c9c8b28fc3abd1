"""The compiled selection of photos, compared with a direct implementation of docs/generate.md."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from numpy.linalg import norm

from stages.grounding import Street
from stages.grounding.neighborhood import NearbyPhotos, is_same_level
from stages.store.spatial_index import SpatialIndex


def select_expected_ids(photos, camera):
    center = camera.position
    distances = norm((photos.positions - center)[:, :2], axis=1)
    photos = photos[distances <= distances.min() + 50]
    level_index = norm((photos.positions - center) * (1, 1, 3), axis=1).argmin()
    photos = photos[is_same_level(photos.positions - photos.positions[level_index])]

    passes = np.split(photos.positions[:, :2], np.flatnonzero(~photos.is_connected_to_next()) + 1)
    offsets = np.concatenate([[compute_polyline_distance(line, center[:2])] * len(line) for line in passes])
    photos = photos[offsets <= offsets.min() + 10]
    if photos.is_facing(camera).any():
        photos = photos[photos.is_facing(camera)]

    captures = photos.entries["capture"]
    if ranked := sorted((capture for capture, count in Counter(captures).items() if count > 1), reverse=True):
        mask = captures == ranked[0]
        positions = photos.positions[:, :2]
        end = min(positions[mask], key=lambda position: norm(position - center[:2]))
        overshoot = (positions - end) @ (center[:2] - end) / norm(center[:2] - end)
        if len(ranked) > 1 and (overshoot[mask & (norm(positions - end, axis=1) <= 50)] <= 0).all():
            mask |= (captures == ranked[1]) & (overshoot >= 6)
        photos = photos[mask]

    order = sorted(range(len(photos)), key=lambda index: norm(photos.positions[index] - center))
    ahead = [index for index in order if (photos.positions[index] - center) @ camera.forward > 0]
    behind = [index for index in order if index not in ahead]
    return [photos.ids[index] for index in order if index in {*order[:6], *ahead[:4], *behind[:4]}]


def compute_polyline_distance(line, point):
    closest_points = [
        start + np.clip((point - start) @ (end - start) / norm(end - start) ** 2, 0, 1) * (end - start)
        for start, end in pairwise(line)
    ]
    return min(norm(closest - point) for closest in [line[0], *closest_points])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_kernel_matches_documented_rules(town, seed):
    rng = np.random.default_rng(seed)
    for sequence in range(14):
        start = rng.uniform(-80, 80, 2)
        step = rng.uniform(-12, 12, 2)
        line = start + step * np.arange(rng.integers(1, 16))[:, None]
        positions = np.c_[line + rng.normal(0, 0.5, line.shape), np.full(len(line), rng.choice([2, 2, 10]))]
        time = 1e6 * int(rng.integers(4))
        hfov = float(rng.choice([60, 360]))
        town.add_sequence(str(sequence), positions, time=time, hfov=hfov, heading=rng.uniform(0, 360))
    index = SpatialIndex.load(town.build_index())
    all_photos = NearbyPhotos.from_index(index, np.arange(len(index.entries)), town.frame)
    street = Street(town.db, town.frame)
    path = np.cumsum(rng.normal(0, 15, (120, 2)), axis=0)
    cameras = [town.make_camera(*position, rng.uniform(0, 12), rng.uniform(0, 360)) for position in path]
    expected = [select_expected_ids(all_photos, camera) for camera in cameras]
    assert [street.candidates([camera]) for camera in cameras] == expected
    assert street.candidates(cameras) == list(dict.fromkeys(photo_id for ids in expected for photo_id in ids))
