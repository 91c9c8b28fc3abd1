from types import SimpleNamespace

import pytest
import torch
import transformers
from diffusers import Cosmos2_5_PredictBasePipeline

from stages.model.loading import prompt_encoders
from stages.model.loading.checkpoint import load_model
from stages.model.loading.prompt_encoders import create_prompt_encoder

pytestmark = pytest.mark.slow


def test_cached_sentence_encoder_loads_without_request(monkeypatch):
    encoder = create_prompt_encoder(load_model("mini"))
    expected = encoder.encode_prompts(["fog"])
    requests = []
    monkeypatch.setattr("huggingface_hub.utils._http.get_session", lambda: requests.append(1))
    assert torch.equal(encoder.encode_prompts(["fog"]), expected)
    assert not requests


@torch.no_grad()
def test_language_model_tokens_match_cosmos_pipeline_and_are_cached(release_directory, monkeypatch):
    model = load_model(str(release_directory / "short.toml"))
    pipeline = SimpleNamespace(
        tokenizer=transformers.AutoTokenizer.from_pretrained(release_directory / "reason"),
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration.from_pretrained(
            release_directory / "reason"
        ),
    )
    expected = Cosmos2_5_PredictBasePipeline._get_prompt_embeds(
        pipeline, ["the fog"], device=torch.device("cpu")
    )
    tokens = create_prompt_encoder(model).encode_prompts(["the fog"])
    torch.testing.assert_close(tokens.float(), model.network.project_text(expected), atol=3e-3, rtol=1e-3)
    monkeypatch.setattr(prompt_encoders, "_load_text_encoder", None)
    assert torch.equal(create_prompt_encoder(model).encode_prompts(["the fog"]), tokens)
