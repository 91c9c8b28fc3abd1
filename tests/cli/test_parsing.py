import pytest
from typer.main import get_command

from swm_cli.app import app
from swm_cli.parsing import SwmCommand

COMMANDS = get_command(app).commands


def parse_arguments(name, *arguments):
    return COMMANDS[name].make_context(name, list(arguments)).params


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        ("generate --prompt night --prompt rain", "--prompt"),
        ("index --db=first --json --db second", "--db"),
        ("pair --same-time --no-same-time", "--same-time / --no-same-time"),
    ],
)
def test_repeated_single_value_option_exits_with_2(run_swm, arguments, flag):
    assert (
        f"{flag} takes one value, but was passed 2 times." in run_swm(*arguments.split(), exit_code=2).stderr
    )


def test_every_command_rejects_repeated_options():
    assert all(isinstance(command, SwmCommand) for command in COMMANDS.values())


def test_repeatable_option_keeps_every_value():
    assert list(parse_arguments("evaluate", "--model", "warp", "--model", "mini")["models"]) == [
        "warp",
        "mini",
    ]


def test_repeated_flag_is_accepted():
    assert parse_arguments("index", "--json", "--json")["as_json"] is True


def test_value_that_looks_like_option_is_not_counted():
    assert parse_arguments("generate", "--prompt", "--prompt")["prompt"] == "--prompt"


@pytest.mark.slow
def test_two_prompts_at_one_distance_are_rejected(run_swm):
    prompts = "--prompt-at", "40:fog", "--prompt-at", "40:rain"
    assert "has two prompts" in run_swm("generate", "--route", "a.gpx", *prompts, exit_code=2).stderr
