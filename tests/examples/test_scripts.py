"""Run the example shell scripts, from a user's input files to a video of a tiny synthetic street."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from stages import synth
from stages.formats.route_files import read_route
from stages.formats.video import iter_video_frames
from stages.store.database import Database
from stages.store.images import load_photo
from tests.support.provider_server import ServedImage, run_provider_server
from tests.support.videos import encode_test_video

pytestmark = pytest.mark.slow

PROJECT_ROOT = Path(__file__).parents[2]
START_TIME = datetime(2024, 5, 31, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """The exported `photo_directory`, and the `images` and true `poses` of its panoramas in order."""
    root = tmp_path_factory.mktemp("city")
    db = Database.create(root / "truth")
    settings = synth.SynthSettings(
        panorama_width=512, length_m=10, spacing_m=4.5, dates=1, clips=0, gps_noise_m=0
    )
    synth.run(db, settings, root / "my photos")
    photos = sorted(db.photos.list_rows(), key=lambda photo: photo.rank)
    return SimpleNamespace(
        photo_directory=root / "my photos",
        images=[load_photo(db, photo.id) for photo in photos],
        poses=[db.poses[photo.id] for photo in photos],
    )


@pytest.fixture
def run_example(tmp_path):
    """Return a function that runs a script without a model hub, and returns its camera path's length."""

    def run_script(name, *arguments, **variables):
        output_directory = tmp_path / "new directory"
        generate_options = "--model", "warp", "--size", "64x48", "--fps", "1"
        command = [PROJECT_ROOT / "examples" / name, *arguments, output_directory, *generate_options]
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(PROJECT_ROOT),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "NO_PROXY": "127.0.0.1",
        }
        result = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        frames = list(iter_video_frames(output_directory / "video.mp4"))
        route = read_route(output_directory / "video.cameras.geojson")
        assert len(frames) == len(route.points)
        assert frames[-1].std() > 15
        return route.arc_lengths_m[-1]

    return run_script


def test_photos_to_video(street, run_example, tmp_path):
    directory = street.photo_directory
    length_m = run_example("photos_to_video.sh", directory, directory / "route.geojson")
    assert length_m == pytest.approx(6, abs=0.1)
    assert (tmp_path / "new directory" / "page.html").exists()


def test_box_to_video(street, run_example):
    first, *_, last = street.poses
    bbox = f"{first.lon - 1e-3},{first.lat - 1e-3},{first.lon + 1e-3},{first.lat + 1e-3}"
    route_ends = [f"{pose.lat},{pose.lon}" for pose in (first, last)]
    with run_provider_server() as server:
        server.images = [
            ServedImage(id, pose.lat, pose.lon, START_TIME.timestamp() + id, is_panorama=True, pixels=rgb)
            for id, (rgb, pose) in enumerate(zip(street.images, street.poses, strict=True), 1)
        ]
        length_m = run_example("box_to_video.sh", bbox, *route_ends, API=server.url)
    assert length_m == pytest.approx(6, abs=0.1)


def test_ride_to_walk(street, run_example, tmp_path):
    video = encode_test_video(tmp_path / "ride.mp4", street.images, 1, creation_time=START_TIME.isoformat())
    points = "".join(
        f'<trkpt lat="{pose.lat}" lon="{pose.lon}">'
        f"<time>{START_TIME.replace(second=index).isoformat()}</time></trkpt>"
        for index, pose in enumerate(street.poses)
    )
    track = tmp_path / "ride.gpx"
    track.write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    assert 6 < run_example("ride_to_walk.sh", video, track, BLURRED="1") < 10
