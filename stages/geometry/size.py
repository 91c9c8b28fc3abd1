"""The type of a setting that specifies an image size."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

_MIN_LENGTH = 2
_MAX_LENGTH = 4096


def _parse_size(size: Any) -> Any:
    if not isinstance(size, str):
        return size
    if match := re.fullmatch(r"(\d+) ?[xX\u00d7] ?(\d+)", size.strip()):
        return match.groups()
    raise ValueError("write it as WIDTHxHEIGHT, such as 832x480")


def _validate_size(size: tuple[int, int]) -> tuple[int, int]:
    if any(length % 2 or not _MIN_LENGTH <= length <= _MAX_LENGTH for length in size):
        raise ValueError(f"width and height must be even, from {_MIN_LENGTH} to {_MAX_LENGTH}")
    return size


Size = Annotated[tuple[int, int], BeforeValidator(_parse_size), AfterValidator(_validate_size)]
"""Width and height in pixels, as a pair or as a string such as "832x480"."""
