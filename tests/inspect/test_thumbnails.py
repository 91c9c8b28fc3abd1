from datetime import UTC, datetime

import numpy as np
import pytest

from stages.geometry.cameras import DepthMap
from stages.inspect import InspectSettings
from stages.inspect.thumbnails import MAX_DATE_GROUPS, create_thumbnails, group_dates
from stages.inspect.visualization import render_depth_colors, render_mask_overlay
from stages.store.queries import iter_photo_locations


def parse_times(*texts):
    return np.array([datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in texts])


def test_few_dates_are_grouped_by_day():
    times = np.append(parse_times("2024-05-02", "2023-01-31T23:59", "2024-05-02T10:00"), np.nan)
    labels, indices = group_dates(times)
    assert labels == ["2023-01-31", "2024-05-02", "no date"]
    assert indices.tolist() == [1, 0, 1, 2]


def test_many_dates_are_grouped_by_month():
    labels, _ = group_dates(parse_times(*(f"2024-0{1 + day % 2}-{day}" for day in range(10, 28))))
    assert labels == ["2024-01", "2024-02"]


@pytest.mark.parametrize("seed", range(8))
def test_every_time_is_within_its_date_group(seed):
    times = 1e9 + np.random.default_rng(seed).uniform(0, 10 ** (5 + seed / 2), 200)
    labels, indices = group_dates(times)
    assert len(labels) <= MAX_DATE_GROUPS
    for time, index in zip(times, indices, strict=True):
        bounds = labels[index].split(" to ")
        assert bounds[0] <= datetime.fromtimestamp(time, UTC).isoformat()[: len(bounds[0])] <= bounds[-1]


def test_depth_and_mask_colors_match_legend():
    distance = np.array([[2.0, 100, np.inf, 5]], np.float32)
    depth = DepthMap(distance, np.array([[1, 0, 1, 1]], np.float32), distance != 5, np.zeros(4))
    rgb = np.full((1, 4, 3), 100, np.uint8)
    near, far, sky, _ = render_depth_colors(rgb, depth)[0]
    assert (near.argmax(), far.argmax(), sky.tolist()) == (0, 2, [168, 205, 240])
    high_confidence, low_confidence, _, masked = render_mask_overlay(rgb, depth.usable, depth)[0]
    assert high_confidence.tolist() == [100] * 3
    assert low_confidence[0] > low_confidence[1] > low_confidence[2]
    assert masked[0] > masked[2] > masked[1]


@pytest.mark.slow
def test_settings_select_thumbnail_photos(city_db):
    photos = list(iter_photo_locations(city_db))

    def select_indices(**settings):
        return list(create_thumbnails(city_db, photos, InspectSettings(**settings)))

    assert select_indices(thumbnails=2) == [0, len(photos) - 1]
    names = [photos[index].name[-14:] for index in select_indices(match="*_0001.jpg")]
    assert names == ["date0_0001.jpg", "date1_0001.jpg"]
    assert select_indices(thumbnails=1, near=f"{photos[3].lat},{photos[3].lon}") == [3]
