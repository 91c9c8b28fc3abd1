"""Every "Next:" hint is run exactly as it is printed, on a database whose path needs quoting."""

import shutil

import pytest
from typer.testing import CliRunner

from stages.store.database import Database
from swm_cli.app import app
from tests.support.fault_harness import CONFIGS
from tests.support.hints import parse_next_command

pytestmark = pytest.mark.slow


def run_with_hints(*arguments):
    """Run a command and then each hint, until one prints none. Return the names of the hinted commands."""
    names = []
    while arguments:
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        names.append(arguments[0])
        assert len(names) < 10, "The hints form a cycle."
        arguments = parse_next_command(result.stderr)
    return names[1:]


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """A directory with the synthetic database `truth` of one capture session, and its `photos`."""
    directory = tmp_path_factory.mktemp("hints") / "Bob's street"
    directory.mkdir()
    for name, text in CONFIGS.items():
        (directory / name).write_text(text)
    options = "--config", directory / "street.toml", "--photos", directory / "photos"
    assert run_with_hints("synth", "--db", directory / "truth", *options) == ["index"]
    return directory


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my $db (1)"


def test_hints_lead_from_ingest_to_index(street, root):
    ingest = "ingest", street / "photos", "--db", root, "--no-blur", "--processes", 1
    assert run_with_hints(*ingest) == ["depth", "index"]
    assert Database(root).stages.get_state("index") == "current"
    assert run_with_hints(*ingest) == []
    assert run_with_hints("inspect", "--db", root) == []
    (root / "reports/index.json").unlink()
    assert run_with_hints("inspect", "--db", root) == ["index"]


def test_hints_after_remove_update_the_database(street, root):
    shutil.copytree(street / "truth", root)
    assert run_with_hints("remove", "date0_0000.jpg", "--db", root)[-1] == "index"
    assert Database(root).stages.get_state("index") == "current"
    assert run_with_hints("remove", "date0_0000.jpg", "--undo", "--db", root) == []


def test_hint_after_import_builds_the_index(street, root, tmp_path):
    pose = Database(street / "truth").poses.list_rows()[0]
    area = "--lat", pose.lat, "--lon", pose.lon, "--radius", 1
    assert run_with_hints("exchange", "export", tmp_path / "posed", "--db", street / "truth", *area) == []
    assert run_with_hints("exchange", "import", tmp_path / "posed", "--db", root, "--no-blur") == ["index"]


def test_interpolate_does_not_suggest_pair_that_would_fail(street, root):
    shutil.copytree(street / "truth", root)
    assert run_with_hints("interpolate", "--db", root, "--config", street / "interpolate.toml") == []
    assert "--same-time" in str(CliRunner().invoke(app, ["pair", "--db", str(root)]).exception)


def test_ingest_does_not_suggest_depth_for_single_photo(street, root):
    assert run_with_hints("ingest", street / "photos/date0_0000.jpg", "--db", root, "--no-blur") == []


def test_inspect_does_not_present_placeholder_as_next_command(root):
    Database.create(root)
    stderr = CliRunner().invoke(app, ["inspect", "--db", str(root)]).stderr
    assert parse_next_command(stderr) is None
    assert "complete this command: swm ingest" in stderr
