"""The cache of a run: encoded examples and text embeddings. A corrupt file is computed again."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import psutil
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from stages.errors import InputError
from stages.model.loading.prompt_encoders import create_prompt_encoder
from stages.model.tensors import TensorDict
from stages.model.video_model import VideoModel
from stages.store.database import Database
from stages.train.example_encoders import ExampleEncoder, RenderedExample, concatenate_rows
from stages.train.examples import Example
from stages.train.settings import TrainSettings
from stages.utils.filesystem import atomic_write
from stages.utils.hashing import compute_fingerprint
from stages.utils.integrity import compute_tensor_checksum, translate_decode_errors
from stages.utils.progress import track_progress

log = logging.getLogger(__name__)

# The tensors whose key in a cache file differs from their name in the code.
_STORED_KEYS = {
    "warp_mask": "seen",
    "is_fixed": "held",
    "frames_before": "before",
    "frames_after": "after",
    "pixel_coordinates": "pixel_place",
}
_NAMES_BY_STORED_KEY = {key: name for name, key in _STORED_KEYS.items()}


def save_tensors(path: Path, tensors: TensorDict) -> None:
    """Write `tensors` to the cache file `path`, with a checksum."""
    tensors = {_STORED_KEYS.get(name, name): tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {"crc32": str(compute_tensor_checksum(tensors))}))


def load_tensors(path: Path) -> TensorDict | None:
    """Return the tensors in the cache file `path`, or None if it is missing or corrupt."""
    if not path.exists():
        return None
    try:
        with translate_decode_errors(ValueError), safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
            if metadata and metadata["crc32"] != str(compute_tensor_checksum(tensors)):
                raise ValueError("wrong checksum")
    except ValueError:
        log.warning("%s is corrupt; computing it again.", path)
        return None
    return {_NAMES_BY_STORED_KEY.get(key, key): tensor for key, tensor in tensors.items()}


def load_example_rows(
    model: VideoModel,
    encoder: ExampleEncoder,
    examples: Sequence[Example],
    settings: TrainSettings,
    directory: Path,
    verify_unchanged: Callable[[Database], None],
) -> TensorDict:
    """Return the rows of all `examples` on the model's device, encoding those that `directory` lacks.

    The additional entry "example" contains each row's example index. `verify_unchanged` must raise if a
    database has changed, so that nothing that was read during the change is cached.
    """

    def load_or_encode(selected: Sequence[Example]) -> list[TensorDict]:
        paths = {example.fingerprint: directory / example.cache_filename for example in selected}
        loaded = {
            key: _move_rows(rows, model.device) for key, path in paths.items() if (rows := load_tensors(path))
        }
        missing = [example for example in selected if example.fingerprint not in loaded]
        loader = DataLoader(
            _RenderingDataset(encoder, missing, settings),
            batch_size=None,
            num_workers=settings.data.workers if len(missing) > 1 else 0,
            worker_init_fn=_limit_opencv_threads,
        )
        for rendered, example in zip(track_progress(loader, "Encoding pairs"), missing, strict=True):
            if isinstance(rendered, InputError):
                raise rendered
            rows = encoder.encode_example(model, rendered, settings, example.seed)
            verify_unchanged(example.db)
            save_tensors(paths[example.fingerprint], rows)
            loaded[example.fingerprint] = _move_rows(rows, model.device)
        return [loaded[key] for key in paths]

    _check_memory(load_or_encode(examples[:1])[0], examples, model.device)
    row_groups = load_or_encode(examples)
    for index, rows in enumerate(row_groups):
        rows["example"] = torch.full_like(rows["frames_after"], index)
    return concatenate_rows(row_groups)


def load_text_embeddings(
    model: VideoModel, prompt_groups: Sequence[Sequence[str]], directory: Path
) -> list[Tensor]:
    """Return the text tokens (prompts, N, C) of each of `prompt_groups`, cached in `directory`."""
    config = model.config
    encoder = create_prompt_encoder(model)
    prompts = [prompt for group in prompt_groups for prompt in group]
    if encoder.has_disk_cache:  # These tokens stay in half precision, because they are too large for float32.
        text = encoder.encode_prompts(prompts)
    else:
        fingerprint = compute_fingerprint(prompt_groups, config.text_encoder, config.text_tokens)
        path = directory / f"text-{fingerprint}.safetensors"
        tensors = load_tensors(path)
        if not tensors:
            tensors = {"text": encoder.encode_prompts(prompts).half().cpu()}
            save_tensors(path, tensors)
        text = tensors["text"].float()
    return list(text.split([len(group) for group in prompt_groups]))


def get_free_bytes(device: torch.device) -> int:
    """Return the memory that is available on `device`."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


class _RenderingDataset(Dataset[RenderedExample | InputError]):
    def __init__(self, encoder: ExampleEncoder, examples: Sequence[Example], settings: TrainSettings) -> None:
        self._encoder = encoder
        self._examples = examples
        self._settings = settings

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> RenderedExample | InputError:
        try:
            return self._encoder.render_example(self._examples[index], self._settings)
        except InputError as error:  # DataLoader would replace the message of a raised error by a traceback.
            return error


def _limit_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(1)


def _move_rows(rows: TensorDict, device: torch.device) -> TensorDict:
    return {name: value.to(device).contiguous() for name, value in rows.items()}


def _check_memory(first_rows: TensorDict, examples: Sequence[Example], device: torch.device) -> None:
    """Extrapolate from the first example, since encoding all of them may take days."""
    sizes = [value.nbytes for value in first_rows.values()]
    scale = sum(example.latent_frame_count for example in examples) / examples[0].latent_frame_count
    required_bytes = (sum(sizes) + max(sizes)) * scale  # Concatenation copies one entry at a time.
    free_bytes = get_free_bytes(device)
    if required_bytes > free_bytes:
        raise InputError(
            f"The cache of {len(examples):,} pairs needs {required_bytes / 1e9:,.1f} GB on {device}, "
            f"which has {free_bytes / 1e9:,.1f} GB free: "
            f"at most {int(len(examples) * free_bytes / required_bytes):,} pairs fit. "
            "Set data.most_pairs to train on a sample of each database, and leave memory for the network."
        )
