"""The settings of a training run. The defaults are the paper's where it states them.

The field names and values are hashed into the identity of a run.
"""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from stages.model.config import ModelConfig, SamplerConfig, omit_if_default
from stages.scenarios import SCENARIOS
from stages.utils.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]


class SourceWeights(Settings):
    """The ratio in which the data sources are sampled. A weight of 0 excludes a source."""

    street: NonNegativeFloat = Field(40, description="Real photos, and the clips interpolated from them.")
    synthetic: NonNegativeFloat = Field(40, description="Synthetic photos and clips with exact depth.")
    driving: NonNegativeFloat = Field(20, description="Clips that have no references.")


class CaptionSettings(Settings):
    """The captions that serve as prompts."""

    share: Fraction = Field(0.0, description="Fraction of the clear samples whose prompt is their caption.")
    file: Path | None = Field(None, description='JSON file: {clip id: {"long": ..., "short": ...}}.')
    model: str | None = Field(
        None, description="Hub id or directory of a vision-language model for the clips that `file` lacks."
    )


class DataSettings(Settings):
    """The preparation and augmentation of the training data."""

    scenarios: tuple[str, ...] = Field(SCENARIOS, description="Scenarios that are simulated on every target.")
    clear_share: Fraction = Field(0.2, description="Fraction of the samples without a simulated effect.")
    depth_damage: NonNegativeFloat = Field(
        1.0, description="Strength of the noise added to exact depth; 1 is about the error of swm depth."
    )
    colour_jitter: NonNegativeFloat = Field(1.0, description="Strength of the random camera response.")
    aligned_share: Fraction = Field(
        0.5, description="Fraction of the pairs whose target is the guide render wherever a photo covers it."
    )
    pixels: PositiveInt = Field(2048, description="Pixels per frame that are cached for the decoder loss.")
    most_pairs: PositiveInt | None = omit_if_default(None, "Maximum pairs per database, sampled evenly.")
    workers: NonNegativeInt = Field(0, description="Rendering processes; 0 renders in the main process.")

    @model_validator(mode="after")
    def _validate_scenarios(self) -> Self:
        if self.scenarios[:1] != ("clear",) or set(self.scenarios) - set(SCENARIOS):
            raise ValueError(f"scenarios must start with clear and be among {', '.join(SCENARIOS)}")
        return self


class DropoutSettings(Settings):
    """The dropout and the noise on the conditions of a sample."""

    text: Fraction = Field(0.2, description="Probability of dropping the prompt.")
    references: Fraction = Field(0.2, description="Probability of dropping the semantic references.")
    lookahead: Fraction = Field(0.1, description="Probability of dropping the virtual lookahead sink.")
    warp: Fraction = Field(0.2, description="Probability of dropping the geometric references.")
    history: Fraction = Field(0.25, description="Probability of dropping the history, as in a first chunk.")
    history_noise: NonNegativeFloat = Field(
        0.1, description="Standard deviation of the noise on the history of half the samples."
    )
    other_history: Fraction = Field(
        0.3,
        description="Probability of a history in another scenario, which teaches that the prompt prevails.",
    )
    text_noise: NonNegativeFloat = Field(
        0.7, description="Strength of the noise on text embeddings, which simulates unseen paraphrases."
    )


class DecoderPretrainingSettings(Settings):
    """The phase that fits the guided decoder before the transformer trains."""

    steps: NonNegativeInt = Field(0, description="Optimizer steps; 0 skips the phase.")
    learning_rate: PositiveFloat = Field(4e-3, description="Peak learning rate.")


class SelfForcingSettings(Settings):
    """The distillation of the model in `init` into a causal student. Lengths are in latent frames."""

    history: PositiveInt = Field(3, description="History length H of the student.")
    length: PositiveInt = Field(3, description="Chunk length L of the student.")
    references: PositiveInt = Field(1, description="Number of semantic references K of the student.")
    sampler: SamplerConfig = Field(
        SamplerConfig(steps=4, shift=5, fresh_noise=True), description="Sampler of the student."
    )
    teacher: SamplerConfig = Field(
        SamplerConfig(steps=48, shift=5, guidance=3), description="Sampler of the teacher."
    )
    ode_steps: NonNegativeInt = Field(6000, description="Optimizer steps of the ODE initialization.")
    ode_learning_rate: PositiveFloat = Field(
        4.8e-5, description="Peak learning rate of the ODE initialization."
    )
    chunks: PositiveInt = Field(2, description="Chunks per rollout of the student.")
    critic_updates: PositiveInt = Field(5, description="Critic updates per student update.")
    critic_rate: PositiveFloat = Field(
        0.2, description="Learning rate of the critic relative to the student's."
    )


class TrainSettings(Settings):
    """The settings of `stages.train.run`."""

    model: ModelConfig = ModelConfig()
    init: str | None = Field(None, description="Model to start from. Its config replaces `model`.")
    lora_rank: NonNegativeInt = omit_if_default(
        0, "If positive, train LoRA adapters on the frozen blocks of `init`."
    )
    decoder: DecoderPretrainingSettings = DecoderPretrainingSettings()
    self_forcing: SelfForcingSettings | None = None
    sources: SourceWeights = SourceWeights()
    captions: CaptionSettings = CaptionSettings()
    data: DataSettings = DataSettings()
    dropout: DropoutSettings = DropoutSettings()
    steps: PositiveInt = Field(10_000, description="Optimizer steps.")
    batch: PositiveInt = Field(8, description="Batch size, summed over all processes.")
    learning_rate: PositiveFloat = Field(1e-3, description="Peak learning rate.")
    warmup: NonNegativeInt = Field(200, description="Steps of linear learning rate warm-up.")
    weight_decay: NonNegativeFloat = Field(0.01, description="Weight decay of AdamW.")
    clip: PositiveFloat = Field(1.0, description="Maximum gradient norm.")
    ema: Fraction = Field(0.995, description="Decay of the moving average of the weights.")
    pure_noise_share: Fraction = Field(
        0.4, description="Fraction of the samples at sigma 1, which matters most to a few-step sampler."
    )
    pixel_weight: NonNegativeFloat = Field(
        10.0, description="Weight of the decoder loss against the flow loss."
    )
    pixel_error: Literal["absolute", "rms"] = Field(
        "absolute", description="Decoder loss; rms emphasizes the few pixels with large errors."
    )
    decoder_pixels: PositiveInt = Field(512, description="Pixels per frame and step in the decoder loss.")
    save_every: PositiveInt = Field(500, description="Steps between checkpoints.")
    validation: NonNegativeInt = Field(2, description="Held-out pairs that are generated at each checkpoint.")
    precision: Literal["auto", "bf16", "fp32"] = Field(
        "auto", description="Precision of the transformer's arithmetic; auto is bf16 on CUDA."
    )
    checkpointing: bool = Field(
        False, description="Recompute activations in the backward pass to save memory."
    )
    shard: bool = Field(False, description="Use FSDP instead of DDP if several processes train.")
    seed: NonNegativeInt = Field(0, description="Random seed.")
    device: str = Field("auto", description="Torch device; auto is CUDA if it is available.")

    @model_validator(mode="after")
    def _validate_init(self) -> Self:
        if self.self_forcing and not self.init:
            raise ValueError("self_forcing needs a teacher: set init to a trained model")
        if self.lora_rank and not self.init:
            raise ValueError("lora_rank needs a model to adapt: set init")
        return self

    @property
    def sample_length(self) -> int:
        """The number of latent frames that a sample needs."""
        layout = self.model.layout
        student = self.self_forcing
        if not student:
            return layout.conditioned_length + 1  # The extra frame is the lookahead sink.
        # A window contains its own history. Otherwise a chunk of the student precedes the teacher's chunk.
        teacher_length = layout.conditioned_length + (1 if layout.overlap else student.length)
        return max(teacher_length, student.chunks * student.length)
