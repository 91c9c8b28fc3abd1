"""Loading of pretrained transformers models, and the normalization of their inputs."""

from typing import Any

from torch import Tensor

from stages.model.loading.registry import load_cached_first

_IMAGENET_MEAN = 0.485, 0.456, 0.406
_IMAGENET_STD = 0.229, 0.224, 0.225


def load_pretrained_model(
    model_class: Any, name: str, *, optional_prefix: str | None = None, **options: Any
) -> Any:
    """Return `model_class.from_pretrained(name, **options)` in evaluation mode.

    transformers leaves missing weights random, with only a warning. Here they raise OSError, except for
    those whose keys start with `optional_prefix`, which the caller must load itself.
    """
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()

    def load_model(**hub_options: bool) -> Any:
        return model_class.from_pretrained(
            name, output_loading_info=True, **options, **hub_options, adapter_kwargs=hub_options
        )

    model, loading_info = load_cached_first(load_model)
    missing_keys = [
        key
        for key in loading_info["missing_keys"]
        if not (optional_prefix and key.startswith(optional_prefix))
    ]
    if missing_keys:
        raise OSError(f"{name} lacks {len(missing_keys)} weights, such as {min(missing_keys)}")
    return model.eval()


def normalize_imagenet(images: Tensor) -> Tensor:
    """Normalize `images` (..., 3, H, W) in 0..1 by the mean and the standard deviation of ImageNet."""
    mean = images.new_tensor(_IMAGENET_MEAN)[:, None, None]
    std = images.new_tensor(_IMAGENET_STD)[:, None, None]
    return (images - mean) / std
