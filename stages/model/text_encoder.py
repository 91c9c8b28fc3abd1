"""The conversion of prompts to text features, by a sentence encoder or by a language model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_BATCH_SIZE = 64
# Cosmos was trained with this system prompt.
_SYSTEM_PROMPT = "You are a helpful assistant who will provide prompts to an image generator."


@torch.no_grad()
def embed_sentences(tokenizer: Any, encoder: Any, prompts: Sequence[str], token_count: int) -> Tensor:
    """Embed `prompts` with a transformers sentence `encoder`, as (B, token_count, C) with unit RMS.

    The first token is the embedding of the whole sentence. Those of its first words follow, and then zeros.
    """
    embeddings = torch.zeros(len(prompts), token_count, encoder.config.hidden_size)
    for start in range(0, len(prompts), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        inputs = tokenizer(list(prompts[batch]), padding=True, truncation=True, return_tensors="pt")
        words = encoder(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        tokens = torch.cat([words.sum(1, keepdim=True), words[:, 1:]], 1)[:, :token_count]
        embeddings[batch, : tokens.shape[1]] = tokens
    return torch.nn.functional.normalize(embeddings, dim=-1) * embeddings.shape[-1] ** 0.5


@torch.no_grad()
def compute_hidden_states(
    tokenizer: Any, encoder: Any, prompt: str, token_count: int, device: torch.device
) -> Tensor:
    """Return the standardized outputs of all layers of `encoder`, concatenated to (1, token_count, C).

    As in the Cosmos pipeline, `prompt` is padded to `token_count` and the padding is not masked.
    """
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}]}
        for role, text in (("system", _SYSTEM_PROMPT), ("user", prompt))
    ]
    token_ids = tokenizer.apply_chat_template(
        messages, max_length=token_count, truncation=True, padding="max_length", return_tensors="pt"
    )["input_ids"]
    output = encoder(token_ids.to(device), output_hidden_states=True, use_cache=False, logits_to_keep=1)
    states = (state.to(device) for state in output.hidden_states[1:])
    return torch.cat([(x - x.mean(-1, True)) / (x.std(-1, keepdim=True) + 1e-8) for x in states], -1)
