import pytest
import torch

from stages.train.batch_sampler import BatchSampler, TextEmbeddings
from stages.train.latent_cache import load_tensors
from tests.support.training import make_tiny_settings

pytestmark = pytest.mark.slow

TEXTS = TextEmbeddings([torch.ones(2, 24, 384)] * 2, [])


@pytest.fixture(scope="module")
def rows(trained_run):
    """The cached rows of the two clips, twice. Targets and lookaheads contain 100 * example + frame."""
    row_groups = [
        load_tensors(path) for path in sorted((trained_run.checkpoint.parent / "cache").glob("[!t]*"))
    ]
    row_groups = 2 * [group for group in row_groups if len(group["frames_after"]) == 5]
    rows = {name: torch.cat([group[name] for group in row_groups]) for name in row_groups[0]}
    rows["example"] = torch.arange(4).repeat_interleave(5)
    for name in "targets", "lookahead":
        rows[name].movedim(0, -1)[:] = 100 * rows["example"] + rows["frames_before"]
    return rows


def draw_batch(rows, settings, sources=("synthetic",) * 4, texts=TEXTS):
    torch.manual_seed(0)
    sampler = BatchSampler(rows, sources, texts, settings, slice(None))
    return sampler, sampler.sample_batch(3)


def test_history_precedes_and_lookahead_follows_targets_in_same_clip(rows):
    settings = make_tiny_settings(batch=200, dropout={"history_noise": 0})
    sampler, batch = draw_batch(rows, settings)
    conditions = sampler.sample_conditions(batch, settings.model.layout)
    targets, _ = sampler.get_targets(batch, settings.model.layout)
    targets, history, lookahead = (
        x[:, :, 0, 0, 0] for x in (targets, conditions.history, conditions.lookahead)
    )
    assert torch.equal(targets[:, 1], targets[:, 0] + 1)
    assert ((history == targets[:, :1] - 1) | (conditions.has_history == 0)).all()
    assert torch.equal(lookahead[:, 0], targets[:, -1] + conditions.lookahead_gap)
    assert set(conditions.lookahead_gap.tolist()) == {1, 2, 3}


def test_dropout_and_history_noise_match_paper(rows):
    settings = make_tiny_settings(batch=2000, dropout={"other_history": 0})
    sampler, batch = draw_batch(rows, settings)
    conditions = sampler.sample_conditions(batch, settings.model.layout)
    has_warp = conditions.warp_mask.flatten(1).any(1).float()
    for keep_mask in batch.has_text, conditions.has_reference[:, 0], has_warp:
        assert keep_mask.mean() == pytest.approx(0.8, abs=0.03)
    noise_std = conditions.history.flatten(1).std(1)
    assert (noise_std > 0.01).float().mean() == pytest.approx(0.5, abs=0.04)
    assert noise_std[noise_std > 0.01].mean() == pytest.approx(0.1, abs=0.005)


def test_sources_are_sampled_by_weight_and_not_by_size(rows):
    _, batch = draw_batch(
        rows, make_tiny_settings(batch=4000), ["street", "synthetic", "synthetic", "driving"]
    )
    examples = rows["example"][batch.start_rows]
    assert (examples.bincount() / 4000).tolist() == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.025)
    assert not batch.scenarios[examples == 3].any()


def test_clear_sample_uses_caption_of_its_clip(rows):
    captions = [
        torch.tensor([10.0 * clip + 10, 10 * clip + 11]).view(2, 1, 1).expand(2, 24, 384) for clip in range(4)
    ]
    settings = make_tiny_settings(batch=400, captions={"share": 1}, dropout={"text": 0, "text_noise": 0})
    _, batch = draw_batch(rows, settings, texts=TextEmbeddings(TEXTS.scenario_prompts, captions))
    text = batch.text[:, 0, 0]
    is_clear = batch.scenarios == 0
    assert set((text - 10 * rows["example"][batch.start_rows])[is_clear].tolist()) == {10, 11}
    assert (text[~is_clear] == 1).all()
