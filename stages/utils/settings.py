"""Typed settings that are read from TOML and reject unknown keys."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from stages.errors import InputError


class Settings(BaseModel):
    """The base class of every stage's configuration. Each default is stated once, in the subclass."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def load(cls, file: Path | None = None, /, **overrides: Any) -> Self:
        """Return the defaults, overlaid by the TOML `file`, overlaid by the `overrides` that are not None."""
        try:
            values = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the settings in {file}: {error}") from error
        values |= {key: value for key, value in overrides.items() if value is not None}
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError("; ".join(map(_describe_error, error.errors()))) from error


def _describe_error(details: Any) -> str:
    key = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"Unknown setting '{key}'"
    if details["type"] == "missing":
        return f"Missing setting '{key}'"
    reason = details["msg"].removeprefix("Value error, ")
    return f"Bad value {details['input']!r} for '{key}': {reason}" if key else reason
