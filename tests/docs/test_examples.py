"""Every Python example and every sample route in the manual works as it is printed."""

import shutil

import pytest

from stages import depth, index, ingest, interpolate, synth
from stages.formats.route_files import read_route
from stages.stereo import StereoSettings
from stages.store.database import Database
from tests.support.manual import list_code_blocks

CITY_SETTINGS = synth.SynthSettings(
    length_m=12,
    spacing_m=2.5,
    panorama_width=256,
    gps_noise_m=0,
    heading_noise=0,
    clips=1,
    frames=24,
    clip_width=128,
    clip_height=64,
)


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    """The files that the tutorial creates, at a tiny size that the stages remember for the examples."""
    directory = tmp_path_factory.mktemp("tutorial")
    synth.run(Database.create(directory / "city"), CITY_SETTINGS, directory / "photos")
    shutil.copy(directory / "photos" / "route.geojson", directory)
    db = Database.create(directory / "street")
    ingest.run(db, [directory / "photos"], ingest.IngestSettings())
    depth.run(db, depth.DepthSettings(poses="given", stereo=StereoSettings(panorama_pixels=8192)))
    index.run(db)
    interpolate.run(db, interpolate.InterpolateSettings(method="render", size=(128, 64), step_m=0.6))
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("block", list_code_blocks("python"), ids=str)
def test_python_example_runs_and_produces_output(block, tutorial_directory, tmp_path, monkeypatch, capsys):
    working_directory = shutil.copytree(tutorial_directory, tmp_path / "work")
    monkeypatch.chdir(working_directory)
    initial_paths = set(working_directory.iterdir())

    # The padding makes a traceback point to the line of the page.
    exec(compile("\n" * block.line_offset + block.code, block.page, "exec"), {"__name__": "__main__"})

    assert capsys.readouterr().out or set(working_directory.iterdir()) > initial_paths


@pytest.mark.parametrize("block", list_code_blocks("json"), ids=str)
def test_sample_route_is_readable(block, tmp_path):
    path = tmp_path / "route.geojson"
    path.write_text(block.code)
    latitude, longitude = read_route(path).points[0]
    assert f"[{longitude}, {latitude}" in block.code


def test_tutorial_examples_are_collected():
    for language in "python", "json":
        assert "tutorial.md" in {block.page.name for block in list_code_blocks(language)}
