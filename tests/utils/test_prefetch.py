import pytest

from stages.utils.threading import prefetch_items


def test_prefetch_is_ordered_bounded_and_propagates_errors():
    produced = []

    def iter_items():
        for index in range(9):
            produced.append(index)
            yield index
        raise KeyError

    with pytest.raises(KeyError):
        for expected, index in enumerate(prefetch_items(iter_items())):
            assert index == expected
            assert len(produced) <= index + 2
    assert index == 8
