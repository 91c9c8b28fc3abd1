import pytest

from stages.errors import InputError
from stages.store.pairs import load_pairs
from stages.train import examples
from stages.train.examples import gather_examples
from tests.support.training import TINY_SETTINGS, make_tiny_settings

pytestmark = pytest.mark.slow


def test_too_many_pairs_are_rejected_before_loading_unless_sampled(paired_db, monkeypatch):
    all_examples = gather_examples([paired_db], make_tiny_settings(), 1)
    monkeypatch.setattr(examples, "MAX_EXAMPLE_COUNT", 2)
    settings = make_tiny_settings(data=TINY_SETTINGS["data"] | {"most_pairs": 2})
    assert gather_examples([paired_db], settings, 1) == all_examples[:: -(-len(all_examples) // 2)]
    monkeypatch.setattr(examples, "iter_pairs", None)
    with pytest.raises(InputError, match=f"contain {len(all_examples)} pairs .* at most 2.*data.most_pairs"):
        gather_examples([paired_db], make_tiny_settings(), 1)


def test_clip_pairs_are_cross_temporal_by_default(paired_db):
    gaps_s = [pair.gap_s for pair in load_pairs(paired_db) if pair.clip]
    assert len(gaps_s) == 2
    assert min(gaps_s) > 86400
