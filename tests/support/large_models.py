"""Fixtures with tiny random large models, stored in the formats of the published ones.

A conftest.py imports the fixtures that its directory uses.
"""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import Mock

import pytest
import torch
import transformers
from diffusers import AutoencoderKLWan

from stages import index, pair, synth
from stages.geometry.geodesy import LocalFrame
from stages.grounding import Street
from stages.store.clips import list_clips
from stages.store.database import Database
from tests.support import released_network

CARD_HEADER = 'weights = "model.pt"\nvae = "vae"\ntext_encoder = "reason"\n'
_SHORT_WINDOWS = "[layout]\nwidth = 48\nheight = 32\nlength = 1\nreferences = 2\n[sampler]\nsteps = 2\n"

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class FakeSafetyChecker:
    """Replaces NVIDIA's checker. It rejects one word, and sets each frame's first pixel to (1, 2, 3)."""

    video_guardrail = Mock(models=[])
    to = Mock()

    def check_text_safety(self, prompt):
        return "forbidden" not in prompt

    def check_video_safety(self, frames):
        frames[:, 0, 0] = 1, 2, 3
        return frames


def save_language_model(directory):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fog", "snow", "the", "video", "you"]
    tokenizer = transformers.BertTokenizer({word: id for id, word in enumerate(words)})
    tokenizer.chat_template = "{% for message in messages %}{{ message.content[0].text }} {% endfor %}"
    tokenizer.save_pretrained(directory)
    sizes = {"hidden_size": released_network.TEXT_DIM // 2, "intermediate_size": 16}
    text_config = {
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": len(words),
        "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]},
    }
    vision_config = {"depth": 1, "num_heads": 1, "out_hidden_size": 16}
    config = transformers.Qwen2_5_VLConfig(
        text_config=sizes | text_config, vision_config=sizes | vision_config
    )
    transformers.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(directory)


@pytest.fixture(scope="session")
def release_directory(tmp_path_factory):
    """A directory with model.pt, vae/, reason/, the model card short.toml, and the asset cache."""
    directory = tmp_path_factory.mktemp("release")
    torch.manual_seed(0)
    torch.save(released_network.create_state_dict(), directory / "model.pt")
    AutoencoderKLWan(base_dim=4, dim_mult=[1, 2, 2, 2], num_res_blocks=1).save_pretrained(directory / "vae")
    save_language_model(directory / "reason")
    (directory / "short.toml").write_text(CARD_HEADER + _SHORT_WINDOWS)
    guardrail = Mock(CosmosSafetyChecker=FakeSafetyChecker, __spec__=ModuleSpec("cosmos_guardrail", None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cosmos_guardrail", guardrail)
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", directory / "cache")
        yield directory


@pytest.fixture(scope="session")
def city_db(tmp_path_factory):
    """Panoramas of two dates, and one clip. The sibling directory `photos` contains route.geojson."""
    db = Database.create(tmp_path_factory.mktemp("city") / "db")
    sizes = {"panorama_width": 512, "clip_width": 64, "clip_height": 32}
    synth.run(db, synth.SynthSettings(length_m=30, clips=1, frames=32, **sizes), db.root.parent / "photos")
    index.run(db)
    pair.run(db, pair.PairSettings(targets=3))
    return db


def load_first_clip_path(db, width, height):
    """Return a Street of `db`, and the cameras of its first clip at `width` x `height`."""
    clip = list_clips(db)[0]
    frame = LocalFrame(clip.poses[0].lat, clip.poses[0].lon)
    return Street(db, frame), [frame.create_camera(pose, width, height, clip.hfov) for pose in clip.poses]


@pytest.fixture
def drive(city_db):
    """A street and a list of cameras."""
    return load_first_clip_path(city_db, 48, 32)
