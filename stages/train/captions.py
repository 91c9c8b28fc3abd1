"""A long and a short caption for each example, both preceded by a sentence on the camera's motion."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from stages.errors import InputError
from stages.geometry.geodesy import GeoPose, LocalFrame
from stages.store.clips import list_clip_ids, load_clip, load_clip_info
from stages.train.examples import Example
from stages.train.settings import CaptionSettings
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import read_record, write_record
from stages.utils.progress import track_progress
from stages.utils.serialization import read_json
from stages.utils.settings import Settings

log = logging.getLogger(__name__)

_MIN_TRAVEL_M = 0.5
_MIN_TURN_DEGREES = 20.0
_ACTION_SENTENCES = {
    "stop": "The camera stands still.",
    "left": "The camera turns left.",
    "right": "The camera turns right.",
    "straight": "The camera moves straight ahead.",
}
_MAX_WORD_COUNTS = {"long": 280, "short": 30}
_INSTRUCTION = (
    "These are frames of one street video. Describe the place, weather and traffic in at most {} words."
)
_CAPTIONED_FRAME_COUNT = 3


class Caption(Settings):
    """Two descriptions of one clip."""

    long: str
    short: str


def classify_action(poses: Sequence[GeoPose]) -> str:
    """Return "straight", "left", "right" or "stop" for the camera path `poses`."""
    turn_degrees = np.unwrap([pose.heading for pose in poses], period=360)[-1] - poses[0].heading
    if abs(turn_degrees) > _MIN_TURN_DEGREES:
        return "right" if turn_degrees > 0 else "left"
    displacement = LocalFrame(poses[0].lat, poses[0].lon).to_local(poses[-1].lat, poses[-1].lon)
    return "stop" if np.linalg.norm(displacement) < _MIN_TRAVEL_M else "straight"


def collect_captions(
    examples: Sequence[Example], settings: CaptionSettings, cache_directory: Path
) -> list[list[str]]:
    """Return the long and the short caption of each of `examples`.

    A clip's caption comes from `settings.file`, else from `settings.model`, else from the clip itself. The
    model's captions are cached in `cache_directory`.
    """
    file_captions = _read_caption_file(settings.file, examples) if settings.file else {}
    load_captioner = cache(partial(_load_captioner, settings.model))
    captions = []
    for example in track_progress(examples, "Captioning"):
        clip_id = example.pair.clip
        if not clip_id:
            caption = Caption(long="", short="")
        elif clip_id in file_captions:
            caption = file_captions[clip_id]
        elif settings.model:
            path = cache_directory / f"caption-{compute_fingerprint(settings.model, clip_id)}.json"
            caption = _load_cached_caption(path) or _generate_caption(load_captioner, example, path)
        else:
            text = load_clip_info(example.db, clip_id).caption
            caption = Caption(long=text, short=text)
        action = _ACTION_SENTENCES[classify_action(example.pair.poses)]
        captions.append([f"{action} {text}".strip() for text in (caption.long, caption.short)])
    if uncaptioned_count := sum(long in _ACTION_SENTENCES.values() for long, _ in captions):
        log.warning(
            "%d pairs have no caption except the camera's action. Set captions.file or captions.model.",
            uncaptioned_count,
        )
    return captions


def _read_caption_file(path: Path, examples: Sequence[Example]) -> dict[str, Caption]:
    try:
        captions = TypeAdapter(dict[str, Caption]).validate_python(read_json(path))
    except (OSError, ValueError, ValidationError) as error:
        raise InputError(f'{path} must map clip ids to {{"long": ..., "short": ...}}: {error}') from error
    clip_ids = {clip_id for db in {example.db for example in examples} for clip_id in list_clip_ids(db)}
    if unknown_ids := captions.keys() - clip_ids:
        raise InputError(f"{path} names clips that are in no database, such as {min(unknown_ids)}.")
    return captions


def _load_cached_caption(path: Path) -> Caption | None:
    try:
        return Caption(**read_record(path, _MAX_WORD_COUNTS)) if path.exists() else None
    except ValueError:
        log.warning("%s is corrupt; computing it again.", path)
        return None


def _load_captioner(name: str | None) -> Any:
    from transformers import pipeline

    try:
        return pipeline("image-text-to-text", name)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the caption model {name}: {error}") from error


def _generate_caption(load_captioner: Callable[[], Any], example: Example, cache_path: Path) -> Caption:
    from PIL import Image

    assert example.pair.clip
    captioner = load_captioner()
    frames = load_clip(example.db, example.pair.clip).rgb
    indices = np.linspace(0, len(frames) - 1, _CAPTIONED_FRAME_COUNT, dtype=int)
    images = [{"type": "image", "image": Image.fromarray(frame)} for frame in frames[indices]]
    texts = {}
    for name, word_count in _MAX_WORD_COUNTS.items():
        messages = [
            {"role": "user", "content": [*images, {"type": "text", "text": _INSTRUCTION.format(word_count)}]}
        ]
        (reply,) = captioner(text=messages, max_new_tokens=2 * word_count, return_full_text=False)
        texts[name] = " ".join(reply["generated_text"].split()[:word_count])
    write_record(cache_path, texts)
    return Caption(**texts)
