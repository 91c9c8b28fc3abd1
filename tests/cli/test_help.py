import pkgutil
import re
import subprocess
import sys
from types import NoneType
from typing import Literal, get_args, get_origin

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from swm_cli.app import COMMAND_NAMES, app

COMMANDS = get_command(app).commands
SETTINGS_CLASSES = {
    "ingest": "IngestSettings",
    "depth": "DepthSettings",
    "generate": "GenerateSettings",
    "interpolate": "InterpolateSettings",
    "pair": "PairSettings",
    "synth": "SynthSettings",
    "train": "TrainSettings",
    "evaluate": "EvaluateSettings",
    "inspect": "InspectSettings",
    "remove": "RemoveSettings",
    "exchange": "ImportSettings",
}
# The parameters that are not named after a settings key.
NON_SETTINGS_PARAMETERS = {
    *("db", "roots", "config", "use_defaults", "ray_address", "process_count", "no_blur", "depth_model"),
    *("as_json", "as_markdown", "as_geojson", "out", "html", "save", "export", "overwrite", "dry_run"),
    *("sources", "routes", "start", "end", "photos", "carla_address", "direction", "directory", "radius"),
}
UNIT_METAVARS = {"_m": "METERS", "_s": "SECONDS", "_gb": "GB"}


def get_stated_default(option):
    match = re.search(r"Default: (.+)\.$", option.help)
    return match and match[1]


def format_default(value):
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def get_choices(annotation):
    for member in annotation, *get_args(annotation):
        if get_origin(member) is Literal and (member is annotation or NoneType in get_args(annotation)):
            return get_args(member)
    return ()


def test_help_imports_no_heavy_library():
    code = """
import sys
from swm_cli.app import COMMAND_NAMES, app

assert "pydantic" not in sys.modules  # typer itself imports it later, to convert values.
for arguments in ["--help"], ["--version"], *([name, "--help"] for name in COMMAND_NAMES):
    app(arguments, standalone_mode=False)
print(*{"numpy", "torch", "numba", "cv2", "scipy"} & set(sys.modules), file=sys.stderr)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.count("Usage: ") == len(COMMAND_NAMES) + 1
    assert result.stderr.strip() == ""


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_help_shows_metavars_instead_of_python_types(name):
    output = CliRunner().invoke(app, [name, "--help"]).output
    assert not re.search(r"[<>{}]", output)
    for parameter in COMMANDS[name].params:
        assert parameter.help.endswith(".")
        if parameter.param_type_name == "argument":
            assert parameter.metavar in output
        elif not parameter.is_flag:
            assert f"{parameter.opts[0]} {parameter.metavar}" in output
            assert ("Repeatable" in parameter.help) == parameter.multiple
            for suffix, metavar in UNIT_METAVARS.items():
                assert parameter.metavar == metavar or not parameter.name.endswith(suffix)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS_CLASSES)
def test_help_states_defaults_and_choices_of_settings_class(name):
    fields = pkgutil.resolve_name(f"stages.{name}:{SETTINGS_CLASSES[name]}").model_fields
    assert {parameter.name for parameter in COMMANDS[name].params} - fields.keys() <= NON_SETTINGS_PARAMETERS
    for option in COMMANDS[name].params:
        if option.name not in fields or option.is_flag:
            continue
        field = fields[option.name]
        assert option.default is None, f"The default of {option.opts[0]} would override --config."
        if field.default not in (None, "", (), {}):
            assert get_stated_default(option) == format_default(field.default), option.opts[0]
        else:  # The help describes the behavior in words.
            assert not re.match(r"\d", get_stated_default(option) or ""), option.opts[0]
        if choices := get_choices(field.annotation):
            assert option.metavar == "|".join(choices)


def test_help_of_demo_states_its_defaults():
    for option in COMMANDS["demo"].params:
        assert option.is_flag or get_stated_default(option) == str(option.default)
