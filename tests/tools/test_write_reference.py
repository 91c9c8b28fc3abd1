import importlib
import re
from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field, PositiveInt

from stages.utils.settings import Settings

# The generator imports every stage, including torch, so it is not imported during collection.
pytestmark = pytest.mark.slow

PROJECT_ROOT = Path(__file__).parents[2]
FILE_SCHEMAS = {"Caption", "ExportMetadata"}  # They validate data files, and users do not set them.


@pytest.fixture(autouse=True)
def _default_environment(monkeypatch):
    """The reference states the default of `objects` that users have."""
    monkeypatch.delenv("SWM_OBJECTS")


class InnerSettings(Settings):
    """The inner table."""

    steps: PositiveInt | None = None
    """A docstring."""


class OuterSettings(Settings):
    name: str = Field(description="A description.")
    mode: Literal["a", "#b"] = "#b"  # a comment
    scale: float = Field(0.5, gt=0, le=2)
    inner: InnerSettings = InnerSettings(steps=4)


@pytest.fixture(scope="module")
def generator():
    return importlib.import_module("tools.write_reference")


def test_committed_pages_are_up_to_date(generator):
    for path, expected in generator.format_pages().items():
        assert path.read_text(encoding="utf-8") == expected, "Run: python -m tools.write_reference"


def test_rows_contain_key_type_default_and_description(generator):
    assert list(generator.iter_settings_rows(OuterSettings)) == [
        ["`name`", "string", "required", "A description."],
        ["`mode`", '`"a"` or `"#b"`', '`"#b"`', "A comment."],
        ["`scale`", "number, > 0, ≤ 2", "`0.5`", ""],
        ["`inner`", "table", "", "The inner table."],
        ["`inner.steps`", "integer, > 0", "`4`", "A docstring."],
    ]


def test_every_key_has_description(generator):
    undescribed_keys = [
        (title, key)
        for title, settings_class in generator.SETTINGS_SECTIONS.items()
        for key, *_, description in generator.iter_settings_rows(settings_class)
        if not description
    ]
    assert undescribed_keys == []


def test_page_covers_every_settings_class(generator):
    def iter_class_names(settings_class):
        yield settings_class.__name__
        for field in settings_class.model_fields.values():
            if nested_class := generator._find_settings_class(field.annotation):
                yield from iter_class_names(nested_class)

    documented = {name for root in generator.SETTINGS_SECTIONS.values() for name in iter_class_names(root)}
    sources = (path.read_text(encoding="utf-8") for path in (PROJECT_ROOT / "stages").rglob("*.py"))
    defined = {name for source in sources for name in re.findall(r"^class (\w+)\(Settings\)", source, re.M)}
    assert defined - FILE_SCHEMAS == documented
