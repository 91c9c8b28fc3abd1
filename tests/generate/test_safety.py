"""The pixels that generate must not publish, and the files that it must not delete."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stages import generate
from stages.errors import InputError
from stages.generate import GenerateSettings, render_job
from stages.generate.batch import RouteBatch
from stages.generate.render_job import RenderJob
from stages.store.database import Database
from stages.store.images import save_photo
from stages.store.results import list_video_records
from stages.workers import Workers
from tests.support.anonymization import compute_gradient, make_noise_image, patch_detector

SETTINGS = GenerateSettings(model="warp", size=(48, 32), fps=1, speed=4)
FAST_SETTINGS = SETTINGS.model_copy(update={"speed": 20})
IN_PROCESS = Workers(processes=1)
INDEX_CHUNK = slice(33, 49)  # of a frame's bytes


@pytest.fixture
def route(write_route):
    """It gives 6 frames with SETTINGS, and 2 with FAST_SETTINGS."""
    return write_route("walk.geojson", [(0, 10), (0, 30.5)])


@pytest.fixture
def start_image(tmp_path):
    path = tmp_path / "start.png"
    Image.fromarray(make_noise_image(32, 48)).save(path)
    return path


def read_image(path):
    with Image.open(path) as image:
        return np.array(image)


def list_png_names(directory):
    return sorted(path.name for path in Path(directory).glob("*.png"))


def erase_photos(db):
    for photo in db.photos.list_rows():
        save_photo(db, photo.id, np.zeros((128, 256, 3), np.uint8))


@pytest.mark.slow
def test_start_image_is_blurred_by_default(town, route, start_image, monkeypatch):
    patch_detector(monkeypatch)
    generate.run(town.db, route, FAST_SETTINGS.model_copy(update={"start_image": start_image}), "frames/")
    sharp_gradient = compute_gradient(read_image(start_image)).mean()
    assert compute_gradient(read_image("frames/000000.png")).mean() < sharp_gradient / 10


@pytest.mark.slow
def test_missing_detector_rejects_start_image_unless_no_blur(route, start_image, run_swm, tmp_path):
    (tmp_path / "empty").mkdir()
    arguments = ["generate", "--route", route, "--model", "warp", "--size", "48x32", "--speed", 200]
    arguments += ["--start-image", start_image, "--detector", tmp_path / "empty", "--out", "frames/"]
    assert "cannot be loaded" in run_swm(*arguments, exit_code=2).stderr
    run_swm(*arguments, "--dry-run")
    assert not Path("frames").exists()
    run_swm(*arguments, "--no-blur")
    assert np.array_equal(read_image("frames/000000.png"), read_image(start_image))


def test_transparent_pixels_of_start_image_are_not_published(town, route, start_image):
    rgb = read_image(start_image)
    alpha = np.full((32, 48), 255, np.uint8)
    alpha[:, :20] = 0
    Image.fromarray(np.dstack([rgb, alpha])).save(start_image)
    settings = FAST_SETTINGS.model_copy(update={"start_image": start_image, "blur": False})
    generate.run(town.db, route, settings, "frames/")
    frame = read_image("frames/000000.png")
    assert not frame[:, :20].any()
    assert np.array_equal(frame[:, 20:], rgb[:, 20:])


@pytest.mark.slow
def test_video_is_not_reused_after_its_photos_changed(town, route):
    (video,) = generate.run_many(town.db, [route], FAST_SETTINGS, "videos", workers=IN_PROCESS).videos
    original = video.out.read_bytes()
    copied_db = Database(shutil.copytree(town.db.root, "copy", copy_function=shutil.copyfile))
    assert generate.run_many(copied_db, [route], FAST_SETTINGS, "videos", workers=IN_PROCESS).kept == 1
    erase_photos(town.db)
    report = generate.run_many(town.db, [route], FAST_SETTINGS, "videos", workers=IN_PROCESS)
    assert (report.kept, report.failed) == (0, [])
    assert video.out.read_bytes() != original


@pytest.mark.parametrize("is_batch", [False, True])
def test_staged_video_is_not_published_after_its_photos_changed(town, route, monkeypatch, is_batch):
    def generate_video():
        if is_batch:
            generate.run_many(town.db, [route], FAST_SETTINGS, workers=IN_PROCESS)
        else:
            generate.run(town.db, route, FAST_SETTINGS, "walk.mp4")

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RouteBatch, "_publish_video", raise_interrupt)
        generate_video()
    (staged_path,) = Path().glob(".partial-*/video/walk.mp4")
    stale_video = staged_path.read_bytes()
    erase_photos(town.db)
    generate_video()
    assert Path("walk.mp4").read_bytes() != stale_video


def test_video_is_discarded_if_its_photos_change_during_rendering(town, route, monkeypatch):
    def write_and_erase_photos(*arguments, write_mp4=render_job.write_mp4):
        write_mp4(*arguments)
        erase_photos(town.db)

    monkeypatch.setattr(render_job, "write_mp4", write_and_erase_photos)
    with pytest.raises(InputError, match="modified while the video was rendered"):
        generate.run(town.db, route, FAST_SETTINGS, "walk.mp4")
    assert not list(Path().rglob("*.mp4"))
    assert not list_video_records(town.db)


@pytest.mark.parametrize("has_index_chunk", [True, False])
@pytest.mark.slow
def test_overwrite_deletes_only_recorded_frames(town, route, has_index_chunk):
    generate.run(town.db, route, SETTINGS, "frames/")
    if not has_index_chunk:  # as swm 0.2.0 wrote them
        for path in Path("frames").glob("*.png"):
            data = bytearray(path.read_bytes())
            del data[INDEX_CHUNK]
            path.write_bytes(data)
    shutil.copy("frames/000003.png", "frames/202405.png")
    Image.fromarray(read_image("frames/000004.png") // 2).save("frames/000004.png")
    Image.fromarray(make_noise_image(32, 48)).save("frames/000006.png")
    generate.run(town.db, route, FAST_SETTINGS, "frames/", overwrite=True)
    assert list_png_names("frames") == ["000000.png", "000001.png", "000004.png", "000006.png", "202405.png"]


@pytest.mark.slow
def test_overwrite_deletes_recorded_frames_after_cameras_were_edited(town, route):
    report = generate.run(town.db, route, SETTINGS, "frames/")
    cameras = json.loads(report.cameras.read_text())
    report.cameras.write_text(json.dumps(cameras | {"features": cameras["features"][:2]}))
    generate.run(town.db, report.cameras, SETTINGS, "frames/", overwrite=True)
    assert list_png_names("frames") == ["000000.png", "000001.png"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["000001.png", "credits.txt", "cameras.geojson"])
def test_conflict_with_user_file_is_rejected_before_rendering(town, route, name, overwrite, monkeypatch):
    Path("frames").mkdir()
    Path("frames", name).write_text("user data")
    monkeypatch.delattr(RenderJob, "_open_stream")
    with pytest.raises(InputError, match=f"{name} is not a file that swm recorded"):
        generate.run(town.db, route, FAST_SETTINGS, "frames/", overwrite=overwrite)
    assert [path.read_text() for path in Path("frames").iterdir()] == ["user data"]


def test_user_file_that_appears_during_rendering_is_not_replaced(town, route, monkeypatch):
    def render_and_create_file(job, staged, render=RenderJob.render):
        render(job, staged)
        Path("frames/000001.png").write_text("user data")

    monkeypatch.setattr(RenderJob, "render", render_and_create_file)
    with pytest.raises(InputError, match="not a file that swm recorded"):
        generate.run(town.db, route, FAST_SETTINGS, "frames/", overwrite=True)
    assert Path("frames/000001.png").read_text() == "user data"


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".mp4", "/"])
def test_non_utf8_names_give_video_report_and_page(town, route, run_swm, suffix):
    name = os.fsdecode(b"caf\xe9")
    db = Database(town.db.root.rename(f"{name}-db"))
    arguments = ["--route", route.rename(f"{name}.geojson"), "--out", name + suffix, "--json"]
    result = run_swm("generate", "--db", db.root, "--model", "warp", "--size", "48x32", *arguments)
    output_path = Path(json.loads(result.stdout)["out"])
    assert output_path == Path(name + suffix)
    assert output_path.exists()
    assert [record["path"] for record in list_video_records(db)] == [str(output_path.resolve())]
    run_swm("inspect", "--db", db.root, "--html", f"{name}.html")
    assert '"errors":[]' in Path(f"{name}.html").read_text()
