import pytest

from stages.utils.batching import batch_by_cost


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[1, 1, 1, 2], [9], [1]]),
        ({"max_size": 2}, [[1, 1], [1, 2], [9], [1]]),
        ({"can_end": lambda batch: len(batch) % 5 == 0}, [[1, 1, 1, 2, 9], [1]]),
    ],
)
def test_batch_ends_at_target_cost_or_max_size(options, expected):
    assert list(batch_by_cost([1, 1, 1, 2, 9, 1], float, 5, **options)) == expected
