"""Prompt encoders, which load the text encoder of a model only when a prompt needs it."""

import gc
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import cached_assets_path
from safetensors.torch import load_file, save_file
from torch import Tensor

from stages.errors import InputError
from stages.model.config import REASON_MODEL_ID
from stages.model.loading.registry import load_cached_first
from stages.model.tensors import get_frozen_dtype
from stages.model.text_encoder import compute_hidden_states, embed_sentences
from stages.model.video_model import VideoModel
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import compute_fingerprint
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

MAX_PROMPT_LENGTH = 2000
_DEFAULT_PROMPT = (
    "A video from a camera that moves along a city street, with buildings and traffic, in clear daylight."
)
_REASON_TOKENIZER_ID = "Qwen/Qwen2.5-VL-7B-Instruct"

# Thresholds on the cosine similarity between a prompt and its nearest training prompt.
# Paraphrases and unsupported prompts both score in the range 0.5 to 0.8.
_WARNING_SIMILARITY = 0.5
_NOTICE_SIMILARITY = 0.8


class PromptEncoder(ABC):
    """Converts prompts to the text tokens (prompts, N, C) of `model`."""

    has_disk_cache: bool

    def __init__(self, model: VideoModel) -> None:
        self._model = model

    def encode_prompts(self, prompts: Sequence[str]) -> Tensor:
        """Return the tokens of `prompts` on the CPU."""
        max_length = max(map(len, prompts))
        if max_length > MAX_PROMPT_LENGTH:
            raise InputError(f"The prompt has {max_length} characters; the limit is {MAX_PROMPT_LENGTH}.")
        return self._compute_tokens(prompts)

    @abstractmethod
    def encode_for_generation(self, prompts: Sequence[str]) -> Tensor:
        """Return the float32 tokens of a user's `prompts` on the model's device."""

    @abstractmethod
    def encode_negative_prompt(self) -> Tensor | None:
        """Return the tokens (1, N, C) of the negative prompt on the model's device, or None."""

    @abstractmethod
    def _compute_tokens(self, prompts: Sequence[str]) -> Tensor: ...


class SentencePromptEncoder(PromptEncoder):
    """Uses a sentence encoder. The checkpoint stores the tokens of the empty prompt."""

    has_disk_cache = False

    def encode_for_generation(self, prompts: Sequence[str]) -> Tensor:
        indices = [index for index, prompt in enumerate(prompts) if prompt.strip()]
        tokens = self._model.no_prompt.repeat(len(prompts), 1, 1)
        if indices:
            tokens[indices] = self.encode_prompts([prompts[index] for index in indices]).to(tokens)
        for index in indices:
            self._log_unfamiliar_prompt(prompts[index], tokens[index])
        return tokens

    def encode_negative_prompt(self) -> None:
        return None

    def _compute_tokens(self, prompts: Sequence[str]) -> Tensor:
        from transformers import AutoModel

        config = self._model.config
        tokenizer, encoder = _load_text_encoder(AutoModel, config.text_encoder, config.text_encoder)
        return embed_sentences(tokenizer, encoder, prompts, config.text_tokens)

    def _log_unfamiliar_prompt(self, prompt: str, tokens: Tensor) -> None:
        similarity = torch.cosine_similarity(tokens[:1], self._model.wordings).max()
        scenarios = ", ".join(self._model.scenarios)
        if similarity < _WARNING_SIMILARITY:
            log.warning("The prompt '%s' resembles none of this model's scenarios: %s.", prompt, scenarios)
        elif similarity < _NOTICE_SIMILARITY:
            log.info(
                "For the prompt '%s', this model shows the nearest of its scenarios: %s.", prompt, scenarios
            )


class LanguageModelPromptEncoder(PromptEncoder):
    """Uses all hidden layers of a language model, as Cosmos does.

    Each prompt is cached after the network's projection, which makes it a hundred times smaller. A cached
    prompt does not load the language model.
    """

    has_disk_cache = True

    def encode_for_generation(self, prompts: Sequence[str]) -> Tensor:
        # The negative prompt is cached in the same call, so that the language model is loaded only once.
        return self.encode_prompts([*prompts, _get_cosmos_negative_prompt()])[:-1].to(self._model.no_prompt)

    def encode_negative_prompt(self) -> Tensor:
        return self.encode_prompts([_get_cosmos_negative_prompt()]).to(self._model.no_prompt)

    @torch.no_grad()
    def _compute_tokens(self, prompts: Sequence[str]) -> Tensor:
        config = self._model.config
        prompts = [prompt.strip() or _DEFAULT_PROMPT for prompt in prompts]
        linear = self._model.network.backbone.crossattn_proj[0]
        projection_sample = torch.cat([linear.bias, linear.weight[:, 0]]).bfloat16().tolist()
        cache_key = compute_fingerprint(config.text_encoder, config.text_tokens, projection_sample)
        directory = cached_assets_path("swm", "text", cache_key)
        paths = {prompt: directory / f"{compute_fingerprint(prompt)}.safetensors" for prompt in prompts}
        if missing_paths := {prompt: path for prompt, path in paths.items() if not path.exists()}:
            self._cache_prompts(missing_paths)
            gc.collect()  # The language model must release its GPU memory before sampling begins.
            torch.cuda.empty_cache()
        return torch.cat([load_file(paths[prompt])["text"] for prompt in prompts])

    def _cache_prompts(self, paths: dict[str, Path]) -> None:
        from transformers import Qwen2_5_VLForConditionalGeneration

        config = self._model.config
        device = self._model.device
        name = config.text_encoder
        tokenizer, encoder = _load_text_encoder(
            Qwen2_5_VLForConditionalGeneration,
            name,
            _REASON_TOKENIZER_ID if name == REASON_MODEL_ID else name,
            dtype=get_frozen_dtype(device),
            device_map="auto" if device.type == "cuda" else None,  # Layers that do not fit stay on the CPU.
        )
        for prompt, path in track_progress(paths.items(), "Encoding prompts"):
            states = compute_hidden_states(tokenizer, encoder, prompt, config.text_tokens, device)
            if states.shape[-1] != config.network.text_dim:
                raise InputError(
                    f"The text encoder {name} has {states.shape[-1]} features per token, "
                    f"but network.text_dim is {config.network.text_dim}."
                )
            with atomic_write(path) as temporary_path:
                save_file({"text": self._model.network.project_text(states).half()}, temporary_path)


def create_prompt_encoder(model: VideoModel) -> PromptEncoder:
    """Return the prompt encoder that `network.text` in the config of `model` selects."""
    if model.config.network.text == "sentence":
        return SentencePromptEncoder(model)
    return LanguageModelPromptEncoder(model)


def _get_cosmos_negative_prompt() -> str:
    from diffusers.pipelines.cosmos.pipeline_cosmos2_5_predict import DEFAULT_NEGATIVE_PROMPT

    return DEFAULT_NEGATIVE_PROMPT


def _load_text_encoder(model_class: Any, name: str, tokenizer_name: str, **options: Any) -> tuple[Any, Any]:
    """Return a tokenizer and its encoder."""
    import transformers

    # A tokenizer whose files are not cached loads as an empty tokenizer without an error. The weights are
    # downloaded after it, so cached weights imply a cached tokenizer.
    def load_both(**hub_options: bool) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name, **hub_options)
        return tokenizer, model_class.from_pretrained(
            name, **options, **hub_options, adapter_kwargs=hub_options
        )

    transformers.utils.logging.disable_progress_bar()
    try:
        return load_cached_first(load_both)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot load the text encoder {name}, which prompts require: {reason}") from error
