"""The configuration of a world model. Checkpoints store it, so the field names are a file format."""

from enum import Enum, auto
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from stages.errors import InputError
from stages.utils.settings import Settings

LATENT_CHANNELS = 16
LATENT_STRIDE = 8
"""The width and height of a latent cell in pixels."""
FRAMES_PER_LATENT = 4

RELEASED_MODEL_ID = "naver-ai/seoul-world-model"
COSMOS_MODEL_ID = "nvidia/Cosmos-Predict2.5-2B"
REASON_MODEL_ID = "nvidia/Cosmos-Reason1-7B"
WAN_MODEL_ID = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"

ChannelGroup = Literal["latent", "given", "warp", "padding", "guide", "fields"]


def omit_if_default(default: Any, description: str) -> Any:
    """Declare a field that is serialized only if it differs from `default`.

    Adding such a field changes no existing checkpoint and no fingerprint.
    """
    return Field(default, description=description, exclude_if=lambda value: value == default)


class ModelFamily(Enum):
    """How a model converts between frames and latents.

    The model, the rollout pipeline and the training components each have one class per family.
    """

    GUIDED = auto()  # A small model: the DCT encoder and the guided decoder.
    VAE = auto()  # A large model: one VAE stream for the whole video.
    WINDOWED_VAE = auto()  # A large model such as the released one: a new VAE stream for every chunk.


class NetworkConfig(Settings):
    """The size and the inputs of the diffusion transformer."""

    heads: PositiveInt = Field(3, description="Number of attention heads.")
    head_dim: int = Field(64, ge=12, multiple_of=2, description="Width of an attention head.")
    layers: PositiveInt = Field(4, description="Number of transformer blocks.")
    adaln_dim: PositiveInt = Field(32, description="Rank of the adaptive layer norm's projections.")
    text_dim: PositiveInt = Field(384, description="Width of the text encoder's output.")
    text_width: PositiveInt = Field(128, description="Width of the text tokens in cross-attention.")
    camera_width: int = Field(32, gt=0, multiple_of=4, description="Width of the camera encoder.")
    rays: PositiveInt = Field(2, description="Plücker rays per side of a latent cell; 8 is one per pixel.")
    channels: tuple[ChannelGroup, ...] = Field(
        ("latent", "given", "warp", "guide", "fields", "padding"),
        description="Input channel groups of the video tokens, in order.",
    )
    prediction: Literal["residual", "velocity"] = Field(
        "residual", description="Network output: a residual on the guide's latent, or noise minus clean."
    )
    text: Literal["sentence", "layers"] = omit_if_default(
        "sentence", "Text features: a sentence encoder's output, or all hidden layers of a language model."
    )
    key_eps: PositiveFloat = omit_if_default(1e-5, "Epsilon in the RMS norm of queries and keys.")

    @property
    def projects_text(self) -> bool:
        """Whether the forward pass projects the text. Language model features are projected beforehand."""
        return self.text == "sentence"

    @property
    def token_width(self) -> int:
        """The width of the text tokens that the forward pass takes."""
        return self.text_dim if self.projects_text else self.text_width


class Layout(Settings):
    """The token sequence of one chunk. Lengths and gaps are in latent frames."""

    width: int = Field(256, gt=0, multiple_of=2 * LATENT_STRIDE, description="Frame width in pixels.")
    height: int = Field(144, gt=0, multiple_of=2 * LATENT_STRIDE, description="Frame height in pixels.")
    history: PositiveInt = Field(2, description="History length H.")
    length: PositiveInt = Field(4, description="Chunk length L.")
    references: PositiveInt = Field(2, description="Number of semantic references K.")
    lookahead_gap: PositiveInt = Field(5, description="Offset ΔVL of the virtual lookahead sink.")
    reference_gap: PositiveInt = Field(50, description="Offset G of the first semantic reference.")
    reference_spacing: PositiveInt = Field(5, description="Spacing Δref between semantic references.")
    causal: bool = Field(False, description="Keep the history in a KV cache, with block-causal attention.")
    windows: bool = omit_if_default(
        False, "Treat each chunk as a separate clip, whose history is encoded again from pixels."
    )
    splat: bool = omit_if_default(False, "Warp by forward splatting on the device, not by a mesh on the CPU.")
    anchored: bool = omit_if_default(False, "Retrieve the photos nearest to K evenly spaced frames.")

    @property
    def first_window(self) -> Self:
        """The layout of a video's first window, whose history is a single latent frame."""
        return self.model_copy(update={"history": 1, "length": self.history + self.length - 1})

    @property
    def overlap(self) -> int:
        """The latent frames that a window repeats from the previous one. It is 0 without windows."""
        return self.history if self.windows else 0

    @property
    def conditioned_length(self) -> int:
        """The latent frames for which references are retrieved together."""
        return self.overlap + self.length

    @property
    def padding_slot_count(self) -> int:
        """The leading pixel frames of a window that repeat its first frame. It is 0 without windows."""
        return FRAMES_PER_LATENT - 1 if self.windows else 0


class DecoderConfig(Settings):
    """The size of the guided decoder."""

    width: PositiveInt = Field(64, description="Width of the hidden layers.")
    depth: PositiveInt = Field(3, description="Number of hidden layers in the per-pixel MLP.")
    experts: PositiveInt = Field(16, description="Number of expert matrices per layer.")
    local_channels: PositiveInt = Field(8, description="Channels of the decoded feature map.")
    pixels: PositiveInt = Field(100_000, description="Pixels at which the gain and offset are predicted.")


class SamplerConfig(Settings):
    """The flow-matching sampler."""

    steps: PositiveInt = Field(2, description="Number of denoising steps.")
    shift: PositiveFloat = Field(3.0, description="Shift of the noise schedule toward high noise levels.")
    guidance: NonNegativeFloat = Field(
        0.0, description="Guidance scale g in v + g (v - v_negative); 0 skips the second pass."
    )
    fresh_noise: bool = Field(
        False, description="Add new noise to the estimate at every step, as a distilled model expects."
    )
    solver: Literal["euler", "unipc"] = omit_if_default("euler", "ODE solver.")


class ModelConfig(Settings):
    """Everything that distinguishes one model from another, apart from its weights."""

    task: Literal["world", "interpolator"] = Field("world", description="What the model is trained for.")
    network: NetworkConfig = NetworkConfig()
    layout: Layout = Layout()
    decoder: DecoderConfig = DecoderConfig()
    sampler: SamplerConfig = SamplerConfig()
    text_encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="Hub id or directory of the text encoder."
    )
    text_tokens: int = Field(24, ge=2, description="Number of text tokens per prompt.")
    vae: str | None = omit_if_default(
        None, "Hub id or directory of the Wan VAE. Without it, the model uses the guided decoder."
    )
    light_codec: str | None = omit_if_default(None, "TAEHV weights that replace the VAE of a causal model.")
    licences: tuple[Literal["cosmos", "swm"], ...] = omit_if_default(
        (), "Licenses of the weights from which this model is derived."
    )

    @property
    def family(self) -> ModelFamily:
        """The family that `vae` and `layout.windows` select."""
        if not self.vae:
            return ModelFamily.GUIDED
        return ModelFamily.WINDOWED_VAE if self.layout.windows else ModelFamily.VAE

    @property
    def has_guided_decoder(self) -> bool:
        """Whether this is a small model, which modifies a blended render and loads no VAE."""
        return self.family is ModelFamily.GUIDED

    @property
    def continues_start_image(self) -> bool:
        """Whether the frames after a start image continue its content, and so need no cross-fade."""
        return not self.has_guided_decoder

    @property
    def has_guardrail(self) -> bool:
        """Whether the license requires NVIDIA's guardrail on prompts and frames."""
        return "cosmos" in self.licences

    def check_consistency(self) -> Self:
        """Return this config, or raise InputError if its fields contradict each other.

        This is no pydantic validator, because a training config may contain only changes to another model.
        """
        network = self.network
        uses_guide = network.prediction == "residual" or {"guide", "fields"} & {*network.channels}
        if self.has_guided_decoder:
            if self.layout.windows:
                raise InputError("layout.windows = true requires a vae.")
        elif uses_guide:
            raise InputError(
                'A model with a vae requires network.prediction = "velocity", '
                'and neither "guide" nor "fields" in network.channels.'
            )
        if self.layout.windows and self.layout.causal:
            raise InputError("layout.windows = true requires layout.causal = false.")
        if self.light_codec and (self.has_guided_decoder or not self.layout.causal):
            raise InputError("light_codec requires a large model that self-forcing has made causal.")
        return self

    def apply_changes(self, changes: dict[str, Any]) -> Self:
        """Return a validated copy with `changes`. A nested dictionary replaces only the keys it names."""
        values = self.model_dump()
        tables = {key: values[key] | value for key, value in changes.items() if isinstance(value, dict)}
        return self.load(**values | changes | tables).check_consistency()
