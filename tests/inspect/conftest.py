import json
import shutil
from dataclasses import replace

import pytest

from stages import evaluate, generate, index, pair, synth
from stages.store.database import Database
from stages.utils.integrity import read_record
from stages.utils.serialization import write_json
from tests.support.inspect_page import MARKUP, WAIT_FOR_PAINT, write_page


@pytest.fixture(scope="session")
def city_db(tmp_path_factory):
    """Two sequences with markup in every name, pairs and an evaluation. Use `db_copy` to modify it."""
    db = Database.create(tmp_path_factory.mktemp("inspect") / "<b>city")
    sizes = {"panorama_width": 512, "clip_width": 96, "clip_height": 64}
    synth.run(db, synth.SynthSettings(length_m=48, gps_noise_m=2, clips=2, frames=17, **sizes))
    db.photos.write_rows(
        replace(photo, name=MARKUP + photo.name, sequence=photo.sequence + MARKUP, author=MARKUP)
        for photo in db.photos.list_rows()
    )
    index.run(db)
    pair.run(db, pair.PairSettings(targets=3))
    evaluate.run(db, evaluate.EvaluateSettings(models=("warp", "nearest"), metrics=()))
    return db


@pytest.fixture(scope="session")
def route_path(city_db):
    poses = [city_db.poses[photo.id] for photo in city_db.photos.list_rows(sequence="date0" + MARKUP)]
    coordinates = [[pose.lon, pose.lat] for pose in poses]
    path = city_db.root.with_name("route.geojson")
    path.write_text(json.dumps({"type": "LineString", "coordinates": coordinates}))
    return path


@pytest.fixture(scope="session")
def video_report(city_db, route_path):
    """The report of the only video in `city_db`."""
    settings = generate.GenerateSettings(model="warp", size=(96, 64), fps=6)
    report = generate.run(city_db, route_path, settings, city_db.root.with_name("<i>walk.mp4"))
    # Only a network accepts a prompt, so the prompts are added to the record.
    (record_path,) = city_db.get_path("videos").glob("*.json")
    record = read_record(record_path, ["report"])
    record["report"] |= {"prompt": MARKUP, "prompts": {"30": "fog"}}
    write_json(record_path, record)
    return report


@pytest.fixture
def db_copy(city_db, video_report, tmp_path):
    return Database(shutil.copytree(city_db.root, tmp_path / "copy"))


@pytest.fixture(scope="session")
def city_page(city_db, video_report):
    run_directory = city_db.root.with_name("<u>run")
    curve = [{"step": step, "flow": 1 / step, "pixel": 0.5, "seconds": 30} for step in (10, 20, 30)]
    write_json(run_directory / "curve.json", [*curve[:-1], curve[-1] | {"psnr": 21.5}])
    write_json(run_directory / "decoder" / "curve.json", [{"step": 5, "pixel": 0.7, "seconds": 30}])
    write_json(run_directory / "run.json", {"settings": {"model": {"text_encoder": MARKUP}}})
    return write_page(city_db, runs=(run_directory,))


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    names = "chromium", "chromium-browser", "google-chrome"
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        pytest.skip("no Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """Return a function that opens a page. The test fails on a script error or a request for another URL."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    errors = []
    requested_urls = []
    page_urls = set()
    context.on("weberror", lambda event: errors.append(str(event.error)))
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("request", lambda request: requested_urls.append(request.url))

    def open_file(path, tab="map"):
        page = context.new_page()
        page_urls.add(path.as_uri())
        page.goto(f"{path.as_uri()}#{tab}")
        page.evaluate(WAIT_FOR_PAINT)
        return page

    yield open_file
    context.close()
    assert errors == []
    assert {url for url in requested_urls if not url.startswith(("data:", "blob:"))} == page_urls
