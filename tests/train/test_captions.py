import json

import numpy as np
import pytest
import transformers

from stages.errors import InputError
from stages.geometry.geodesy import GeoPose
from stages.store.clips import list_clips
from stages.train.captions import classify_action, collect_captions
from stages.train.examples import gather_examples
from stages.train.settings import CaptionSettings
from tests.support.training import make_tiny_settings


@pytest.fixture(scope="module")
def clip_examples(paired_db):
    return [example for example in gather_examples([paired_db], make_tiny_settings(), 1) if example.pair.clip]


@pytest.fixture(scope="module")
def captioner_directory(tmp_path_factory):
    """A tiny random LLaVA in the layout of a Hub model."""
    directory = tmp_path_factory.mktemp("captioner")
    words = ["[UNK]", "<image>", "street", "car", "sky"]
    tokenizer = transformers.BertTokenizer({word: id for id, word in enumerate(words)})
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=16, patch_size=8, **sizes),
        text_config=transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes),
        image_token_index=1,
        vision_feature_layer=-1,
    )
    model = transformers.LlavaForConditionalGeneration(config)
    model.generation_config.update(suppress_tokens=[0, 1, *range(5, len(tokenizer))], eos_token_id=None)
    model.save_pretrained(directory)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template="{% for item in messages[0].content %}{{ item.text or '<image>' }} {% endfor %}",
    ).save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("heading", "turn", "degrees_north", "expected"),
    [(350, 40, 1e-4, "right"), (10, -40, 1e-4, "left"), (359, 5, 1e-4, "straight"), (0, 0, 1e-6, "stop")],
)
def test_action_is_classified_from_poses(heading, turn, degrees_north, expected):
    poses = [GeoPose(50 + degrees_north * t, 8, 0, (heading + turn * t) % 360) for t in np.linspace(0, 1, 9)]
    assert classify_action(poses) == expected


@pytest.mark.slow
def test_caption_file_overrides_clip_caption(clip_examples, paired_db, tmp_path):
    path = tmp_path / "captions.json"
    path.write_text(json.dumps({clip_examples[0].pair.clip: {"long": "A wide 거리.", "short": "A road."}}))
    (long, short), (_, default) = collect_captions(clip_examples, CaptionSettings(file=path), tmp_path)
    assert long.startswith("The camera")
    assert long.endswith(". A wide 거리.")
    assert "A road." in short
    assert default.endswith(
        {clip.id: clip.caption for clip in list_clips(paired_db)}[clip_examples[1].pair.clip]
    )
    path.write_text('{"a": "text"}')
    with pytest.raises(InputError, match="must map clip ids"):
        collect_captions(clip_examples, CaptionSettings(file=path), tmp_path)


@pytest.mark.slow
def test_model_writes_long_and_short_caption_once(clip_examples, captioner_directory, tmp_path):
    settings = CaptionSettings(model=str(captioner_directory))
    (captions,) = collect_captions(clip_examples[:1], settings, tmp_path)
    assert [len(caption.split(". ", 1)[1].split()) for caption in captions] == [280, 30]
    (cache_path,) = tmp_path.glob("caption-*")
    cache_path.write_text('{"long": "Cached.", "short": "Cached."}')
    assert collect_captions(clip_examples[:1], settings, tmp_path)[0][0].endswith("Cached.")
