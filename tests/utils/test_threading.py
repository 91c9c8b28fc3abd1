from itertools import count, islice

import pytest

from stages.utils.threading import limit_torch_threads, map_in_threads, map_torch_in_threads, prefetch_items


def test_thread_map_is_ordered_and_reads_only_buffer_size_ahead():
    call_counter = count()
    results = map_in_threads(pow, ((index, 2) for index in call_counter), thread_count=2, buffer_size=3)
    assert list(islice(results, 5)) == [0, 1, 4, 9, 16]
    assert next(call_counter) == 5 + 3


def test_thread_map_propagates_errors():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(divmod, [(1, 1), (1, 0)], thread_count=2, buffer_size=2))


def test_prefetch_yields_every_item():
    assert list(prefetch_items(iter(range(4)))) == [0, 1, 2, 3]


@pytest.mark.slow
def test_torch_map_uses_one_thread_per_call_and_restores_limit():
    import torch

    def get_torch_state():
        return torch.get_num_threads(), torch.is_inference_mode_enabled()

    with limit_torch_threads(3):
        assert list(map_torch_in_threads(get_torch_state, [()] * 4)) == [(1, True)] * 4
        assert torch.get_num_threads() == 3
