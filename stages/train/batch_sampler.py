"""Random training chunks from the cached rows, with ground-truth history and condition dropout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stages.model.config import Layout
from stages.model.tensors import TensorDict
from stages.model.transformer import ChunkConditions
from stages.train.settings import TrainSettings


@dataclass(frozen=True)
class Batch:
    """The first row, the scenario and the prompt of each sample."""

    start_rows: Tensor  # (B,)
    scenarios: Tensor  # (B,) indices into `data.scenarios`
    text: Tensor  # (B, N, C)
    has_text: Tensor  # (B,)


@dataclass(frozen=True)
class TextEmbeddings:
    """Groups of text tokens, each (prompts, N, C)."""

    scenario_prompts: list[Tensor]  # One group per scenario. The very first prompt is the empty one.
    captions: list[Tensor]  # The long and short caption of each example. Empty if `captions.share` is 0.
    negative_text: Tensor | None = None  # The negative prompt of a teacher's guidance.


class BatchSampler:
    """Samples batches from `rows`, whose examples have the data `sources`.

    It draws from torch's global generator, which the trainer seeds at every step. Every process draws the
    whole batch and keeps its `shard`, so the number of processes does not change the run. The order of the
    draws determines the weights of a resumed run, and must not change.
    """

    def __init__(
        self,
        rows: TensorDict,
        sources: Sequence[str],
        texts: TextEmbeddings,
        settings: TrainSettings,
        shard: slice,
    ) -> None:
        self.negative_text = texts.negative_text
        self._rows = rows
        self._sources = sources
        self._settings = settings
        self._shard = shard
        self._device = rows["guide"].device
        prompt_groups = texts.scenario_prompts + texts.captions
        self._text = torch.cat(prompt_groups).to(self._device)
        self._scenario_count = len(texts.scenario_prompts)
        self._group_sizes = torch.tensor([len(group) for group in prompt_groups], device=self._device)
        self._group_starts = self._group_sizes.cumsum(0) - self._group_sizes
        self._has_references = torch.tensor([source != "driving" for source in sources], device=self._device)
        self._start_distributions: dict[int, tuple[Tensor, Tensor]] = {}

    def sample_batch(self, length: int) -> Batch:
        """Draw samples of at least `length` latent frames, from the sources in the ratio of their weights."""
        if length not in self._start_distributions:
            self._start_distributions[length] = self._compute_start_distribution(length)
        candidates, cumulative_weights = self._start_distributions[length]
        thresholds = self.draw_uniform().double() * cumulative_weights[-1]
        start_rows = candidates[torch.searchsorted(cumulative_weights, thresholds)]
        examples = self._rows["example"][start_rows]
        scenarios = self._draw_scenarios(examples)
        has_text = self.draw_keep_mask(self._settings.dropout.text)
        text = self._draw_prompts(scenarios, examples) * has_text[:, None, None]
        return Batch(start_rows=start_rows, scenarios=scenarios, text=text, has_text=has_text)

    def sample_layout(self) -> tuple[Layout, int]:
        """Return the layout of this step, and the offset of its chunk from the start rows."""
        return self._settings.model.layout, 0

    def get_targets(self, batch: Batch, layout: Layout, offset: int = 0) -> tuple[Tensor, Tensor]:
        """Return the latents (B, L, 16, h, w) of the chunk at `offset`, and which are fixed (B, L)."""
        rows = self._get_chunk_rows(batch, layout, offset)[:, layout.history :]
        return self._rows["targets"][rows, batch.scenarios[:, None]].float(), self._rows["is_fixed"][rows]

    def get_first_guide(self, batch: Batch) -> Tensor:
        """Return the latent (B, 1, 16, h, w) of the guide at each start row."""
        return self._rows["guide"][batch.start_rows, None].float()

    def sample_conditions(self, batch: Batch, layout: Layout, offset: int = 0) -> ChunkConditions:
        """Return the conditions of the chunk `offset` latent frames after the start rows, with dropout."""
        rows = self._rows
        dropout = self._settings.dropout
        chunk_rows = self._get_chunk_rows(batch, layout, offset)
        history_rows = chunk_rows[:, : layout.history]
        first_rows = chunk_rows[:, layout.history]
        last_rows = chunk_rows[:, -1]
        # The references of a window cover its history too.
        reference_index = chunk_rows[:, layout.history - layout.overlap], slice(layout.references)
        history = self._sample_history(batch, history_rows, first_rows)
        lookahead_gap = torch.minimum(
            1 + self.draw_integers(layout.lookahead_gap), rows["frames_after"][last_rows]
        )
        keep_warp = self.draw_keep_mask(dropout.warp).view(-1, 1, 1, 1, 1)
        # A window always has a history. WindowedBatchSampler substitutes a first window for this dropout.
        keep_history = self.draw_keep_mask(0 if layout.overlap else dropout.history)
        keep_lookahead = self.draw_keep_mask(dropout.lookahead)
        keep_references = self.draw_keep_mask(dropout.references)
        return ChunkConditions(
            history=history,
            has_history=(history_rows < first_rows[:, None]) * keep_history[:, None],
            warp=rows["warp"][chunk_rows] * keep_warp,
            warp_mask=rows["warp_mask"][chunk_rows] * keep_warp,
            guide=rows["guide"][chunk_rows].float(),
            fields=rows["fields"][chunk_rows].float(),
            cameras=rows["cameras"][chunk_rows].flatten(1, 2),
            lookahead=rows["lookahead"][last_rows + lookahead_gap, None].float(),
            lookahead_camera=rows["lookahead_camera"][last_rows + lookahead_gap, None],
            lookahead_gap=lookahead_gap,
            has_lookahead=keep_lookahead[:, None],
            references=rows["references"][reference_index].float(),
            reference_cameras=rows["reference_cameras"][reference_index],
            has_reference=rows["has_reference"][reference_index] * keep_references[:, None],
        )

    def sample_pixels(self, batch: Batch, layout: Layout) -> TensorDict:
        """Return "coordinates", "layers", "photo" and "targets" (BF, C, P) of random target pixels."""
        rows = self._get_chunk_rows(batch, layout, 0)[:, layout.history :]
        cached_count = self._settings.data.pixels
        count = min(self._settings.decoder_pixels, cached_count)
        start = int(torch.randint(cached_count - count + 1, ()))
        pixels = {}
        for name in "coordinates", "layers", "photo", "targets":
            values = self._rows[f"pixel_{name}"][..., start : start + count]
            values = values[rows, batch.scenarios[:, None]] if name == "targets" else values[rows]
            pixels[name] = values.flatten(0, 2).float()
        return pixels

    def draw_uniform(self) -> Tensor:
        """Draw one value in [0, 1) per sample."""
        return torch.rand(self._settings.batch, device=self._device)[self._shard]

    def draw_noise(self, like: Tensor) -> Tensor:
        """Draw standard normal noise with the shape of `like` (B, ...)."""
        return torch.randn(self._settings.batch, *like.shape[1:], device=self._device)[self._shard]

    def draw_integers(self, limit: int | Tensor) -> Tensor:
        """Draw one integer in [0, limit) per sample."""
        return (self.draw_uniform().double() * limit).long()

    def draw_keep_mask(self, drop_probability: float) -> Tensor:
        """Draw one float per sample that is 0 with `drop_probability`, and otherwise 1."""
        return (self.draw_uniform() >= drop_probability).float()

    def _find_start_rows(self, length: int) -> Tensor:
        return torch.nonzero(self._rows["frames_after"] >= length - 1)[:, 0]

    def _compute_start_distribution(self, length: int) -> tuple[Tensor, Tensor]:
        """Return the rows at which a sample may start, and their cumulative weights."""
        start_rows = self._find_start_rows(length)
        sources = [self._sources[example] for example in self._rows["example"][start_rows].tolist()]
        counts = Counter(sources)
        weights = [getattr(self._settings.sources, source) / counts[source] for source in sources]
        return start_rows, torch.tensor(weights, dtype=torch.float64).cumsum(0).to(self._device)

    def _get_chunk_rows(self, batch: Batch, layout: Layout, offset: int) -> Tensor:
        """Return row indices (B, H + L). History from before the start of a video repeats its first row."""
        first_rows = batch.start_rows[:, None] + offset
        steps = torch.arange(-layout.history, layout.length, device=self._device)
        return first_rows + torch.maximum(steps, -self._rows["frames_before"][first_rows])

    def _sample_history(self, batch: Batch, history_rows: Tensor, first_rows: Tensor) -> Tensor:
        dropout = self._settings.dropout
        other_scenarios = self._draw_scenarios(self._rows["example"][first_rows])
        scenarios = torch.where(
            self.draw_keep_mask(dropout.other_history).bool(), batch.scenarios, other_scenarios
        )
        history = self._rows["targets"][history_rows, scenarios[:, None]].float()
        noise = self.draw_noise(history) * dropout.history_noise
        return history + noise * self.draw_keep_mask(0.5).view(-1, 1, 1, 1, 1)

    def _draw_scenarios(self, examples: Tensor) -> Tensor:
        """Effects need the geometry of references, so an example without references is always clear (0)."""
        effects = (1 + self.draw_integers(self._scenario_count - 1)).clamp(max=self._scenario_count - 1)
        has_effect = self.draw_keep_mask(self._settings.data.clear_share).long()
        return effects * has_effect * self._has_references[examples]

    def _draw_prompts(self, scenarios: Tensor, examples: Tensor) -> Tensor:
        """Draw paraphrases or captions. A third of the uncaptioned clear samples get the empty prompt."""
        use_caption = (scenarios == 0) & (self.draw_uniform() < self._settings.captions.share)
        groups = torch.where(use_caption, self._scenario_count + examples, scenarios)
        indices = self._group_starts[groups] + self.draw_integers(self._group_sizes[groups])
        text = self._text[indices * ((groups > 0) | self.draw_keep_mask(1 / 3).bool())]
        noise_strength = self._settings.dropout.text_noise
        if not noise_strength:
            return text
        keep_token = text.any(-1, keepdim=True)
        keep_token[:, 1:] &= (
            self.draw_noise(text[:, 1:, :1]).sigmoid() < 1.5 * self.draw_uniform()[:, None, None]
        )
        return (
            text + 2 * noise_strength * self.draw_uniform()[:, None, None] * self.draw_noise(text)
        ) * keep_token


class WindowedBatchSampler(BatchSampler):
    """Samples windows, which start only where a VAE stream started and which contain their history."""

    def sample_layout(self) -> tuple[Layout, int]:
        """Return the layout of a video's first window with the probability `dropout.history`."""
        layout = self._settings.model.layout
        if torch.rand(()) < self._settings.dropout.history:
            layout = layout.first_window
        return layout, layout.history

    def _find_start_rows(self, length: int) -> Tensor:
        start_rows = super()._find_start_rows(length)
        return start_rows[self._rows["frames_before"][start_rows] == 0]
