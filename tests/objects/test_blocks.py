"""The partition of photos into blocks."""

import numpy as np
import pytest

from stages.objects.blocks import MAX_BLOCK_SIZE, partition_blocks

START_TIME = 1.7e9


def make_sequence(name, times, east_m=0.0, speed=10.0):
    """Return rows of id, sequence, rank, time, latitude and longitude for a drive to the north."""
    return [
        (
            f"{name} {time}/{rank * np.isnan(time)}",
            name,
            rank,
            START_TIME + time,
            speed * np.nan_to_num(time) / 111e3,
            east_m / 111e3,
        )
        for rank, time in enumerate(times)
    ]


def partition_rows(rows):
    names = "id", "sequence", "rank", "time", "lat", "lon"
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    blocks = [columns["id"][block].tolist() for block in partition_blocks(columns)]
    assert sorted(id for block in blocks for id in block) == sorted(columns["id"])
    return blocks


def list_sequences(block):
    return sorted({id.split()[0] for id in block})


def test_short_drive_is_one_block_in_capture_order():
    rows = make_sequence("a", np.arange(MAX_BLOCK_SIZE) * 0.5)
    assert partition_rows(rows) == [[row[0] for row in rows]]


@pytest.mark.parametrize("times", [np.arange(1000) * 0.3, np.full(1000, np.nan), np.arange(201) + 57.0])
def test_long_drive_has_contiguous_blocks_of_bounded_size(times):
    rows = make_sequence("a", times)
    blocks = partition_rows(rows)
    assert [id for block in blocks for id in block] == [row[0] for row in rows]
    assert all(24 <= len(block) <= MAX_BLOCK_SIZE for block in blocks)


def test_photos_with_equal_times_are_split_by_rank():
    rows = [(str(rank), "a", rank, START_TIME, 0.0, 0.0) for rank in range(500)]
    assert max(map(len, partition_rows(rows))) <= MAX_BLOCK_SIZE


def test_cameras_of_rig_share_every_block():
    rows = [
        row
        for index, name in enumerate("abc")
        for row in make_sequence(name, np.arange(300) * 0.5 + 0.02 * index, index)
    ]
    blocks = partition_rows(rows)
    assert len(blocks) > 1 and all(list_sequences(block) == ["a", "b", "c"] for block in blocks)


@pytest.mark.parametrize(
    "other", [{"east_m": 500.0}, {"speed": -10.0, "east_m": 3.0}], ids=["distant", "oncoming"]
)
def test_unrelated_vehicles_have_separate_blocks(other):
    times = np.arange(-20, 20) * 0.5
    blocks = partition_rows(make_sequence("a", times) + make_sequence("b", times, **other))
    assert sorted(map(list_sequences, blocks)) == [["a"], ["b"]]


@pytest.mark.parametrize("added_time", [-1, 700.5, 2000])
def test_added_photo_changes_only_adjacent_blocks(added_time):
    times = np.arange(2000.0)
    before = partition_rows(make_sequence("a", times))
    after = partition_rows(make_sequence("a", np.sort(np.append(times, added_time))))
    assert len(before) > 10 and 1 <= sum(block not in before for block in after) <= 2
