import pytest

from stages.errors import InputError
from stages.utils.settings import Settings


class ExampleSettings(Settings):
    size: int = 1
    name: str = "a"


class OuterSettings(Settings):
    inner: ExampleSettings = ExampleSettings()


def test_overrides_take_precedence_over_file_and_unknown_keys_are_rejected(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('size = 2\nname = "b"', encoding="utf-8-sig")
    assert ExampleSettings.load(path, size=3, name=None) == ExampleSettings(size=3, name="b")
    path.write_text("sise = 2")
    with pytest.raises(InputError, match="Unknown setting 'sise'"):
        ExampleSettings.load(path)


def test_fallback_supplies_only_unset_nested_fields():
    settings = OuterSettings(inner={"size": 1})
    fallback = {"inner": {"size": 5, "name": "b"}}
    assert settings.with_fallback(fallback).inner == ExampleSettings(size=1, name="b")
    assert settings.with_defaults().with_fallback(fallback).inner == ExampleSettings(size=1, name="a")
