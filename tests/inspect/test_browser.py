"""The page in Chromium. `open_page` fails any of these tests on a script error or a network request."""

import json
import shlex

import numpy as np
import pytest

from stages.geometry.geodesy import LocalFrame
from stages.store.database import Database
from stages.store.deletion import delete_photos
from stages.store.pairs import load_pairs
from stages.store.results import list_evaluation_records
from stages.store.schema import PoseAttempt
from tests.support.inspect_page import (
    MARKUP,
    WAIT_FOR_PAINT,
    click_location,
    create_catalog,
    get_map_pixel,
    write_page,
)

pytestmark = pytest.mark.slow

TABS = ["map", "photos", "pairs", "videos", "evaluations", "training", "contents"]
BLUE = [0x2F, 0x6F, 0xDE]
ORANGE = [0xE8, 0x71, 0x0A]


def open_tab(page, tab):
    page.click(f"nav a[href='#{tab}']")
    page.wait_for_selector(f"[data-tab={tab}]")
    return page.locator(f"[data-tab={tab}]")


def read_map_color(page, pose):
    page.evaluate(WAIT_FOR_PAINT)
    source = "({x, y}) => [...streetMap.canvas.getContext('2d').getImageData(x, y, 1, 1).data.slice(0, 3)]"
    return page.evaluate(source, get_map_pixel(page, pose.lat, pose.lon))


def test_markup_is_displayed_as_text_on_every_tab(open_page, city_page):
    page = open_page(city_page)
    for tab in TABS:
        text = open_tab(page, tab).text_content()
        assert (MARKUP in text) == (tab not in ("evaluations", "contents")), tab
    assert page.inner_text("h1") == "<b>city"
    assert page.text_content("[data-tab=contents] code") == "swm generate --db '<b>city' --route ROUTE"
    assert page.text_content(".video h2") == f"<i>walk.mp4 “{MARKUP}”"
    assert page.text_content("summary b") == "<u>run"
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 1]
    assert page.locator("img:not([src^='data:image/'])").count() == 0


def test_map_colors_photos_by_date_and_selects_on_click(open_page, city_db, city_page):
    page = open_page(city_page)
    photos = city_db.photos.list_rows()
    early_pose = city_db.poses[photos[3].id]
    late_pose = city_db.poses[photos[-3].id]
    page.uncheck("[data-layer=gps]")
    assert [read_map_color(page, early_pose), read_map_color(page, late_pose)] == [BLUE, ORANGE]
    page.get_by_label("2024-05-23").uncheck()
    assert read_map_color(page, late_pose) != ORANGE

    click_location(page, early_pose.lat, early_pose.lon)
    assert page.text_content("#photo h2") == photos[3].name
    gps_offset = LocalFrame(early_pose.lat, early_pose.lon).to_local(photos[3].lat, photos[3].lon)
    displayed_residual = float(page.get_by_text("m from GPS").inner_text().split()[1])
    assert displayed_residual == pytest.approx(np.linalg.norm(gps_offset), abs=0.07)
    assert page.locator("#photo figcaption").all_inner_texts() == ["photo", "depth", "mask"]
    page.keyboard.press("ArrowRight")
    assert page.text_content("#photo h2") == photos[4].name
    page.click("#photo img[alt=depth]")
    assert page.is_visible("dialog img[alt=depth]")


def test_suggested_command_generates_downloaded_route(open_page, run_swm, db_copy, city_page, tmp_path):
    page = open_page(city_page)
    waypoints = [db_copy.poses[photo.id] for photo in db_copy.photos.list_rows()[:5:2]]
    page.check("[value=route]")
    assert page.is_disabled("#route-save")
    for waypoint in waypoints:
        click_location(page, waypoint.lat, waypoint.lon)
    assert page.is_hidden("#route-gap")
    page.locator("#street-map").click(position={"x": 3, "y": 3})
    assert page.is_visible("#route-gap")
    page.click("#route-undo")
    with page.expect_download() as download:
        page.click("#route-save")
    path = tmp_path / download.value.suggested_filename
    download.value.save_as(path)

    coordinates = json.loads(path.read_text())["geometry"]["coordinates"]
    assert np.allclose(coordinates, [[pose.lon, pose.lat] for pose in waypoints], rtol=0, atol=2e-7)
    db_copy.root.rename(tmp_path / "<b>city")
    _, *arguments = shlex.split(page.inner_text("#route code"))
    options = ["--model", "warp", "--size", "64x48", "--fps", "1", "--json", "--out", "v.mp4"]
    report = json.loads(run_swm(*arguments, *options, cwd=tmp_path).stdout)
    assert page.inner_text("#route-summary") == f"3 points, {report['route_m']:.0f} m"
    assert report["gaps"] == []
    assert (tmp_path / "v.mp4").stat().st_size


def test_gallery_filters_and_sorts(open_page, city_db, city_page):
    page = open_page(city_page, "photos")
    assert page.locator("#gallery img").count() == 3 * len(city_db.photos)
    page.select_option("#photo-order", "gps")
    residuals = [float(text.split()[1]) for text in page.get_by_text("m from GPS").all_text_contents()]
    assert residuals == sorted(residuals, reverse=True)
    page.fill("#photo-filter", "DATE1_0002")
    page.get_by_text("Show on the map").click()
    assert page.wait_for_selector("#photo h2").text_content() == MARKUP + "date1_0002.jpg"


def test_video_map_and_chunk_stay_synchronized(open_page, video_report, city_page):
    page = open_page(city_page, "videos")
    fps = video_report.fps
    last_index = video_report.frames - 1
    page.wait_for_function("document.querySelector('video').readyState >= 2")
    duration = page.evaluate("document.querySelector('video').duration")
    assert duration == pytest.approx(video_report.frames / fps, abs=0.01)
    captions = page.locator(".chunk figcaption").all_text_contents()
    assert [caption.split()[0] for caption in captions] == ["Warp:", "Reference", "Reference", "Lookahead"]

    page.fill("[type=range]", str(last_index))
    assert int(page.evaluate("document.querySelector('video').currentTime") * fps) == last_index
    assert page.locator(".chunk figcaption").all_text_contents()[-1] != captions[-1]
    assert page.text_content(".video h2").endswith("“fog”")
    page.evaluate(f"document.querySelector('video').currentTime = {20.5 / fps}")
    page.get_by_text("frame 20 · 20 m · chunk 2").wait_for()
    page.locator(".player canvas").first.click()
    assert int(page.input_value("[type=range]")) == pytest.approx(last_index / 2, abs=2)


def test_removed_references_are_placeholders(open_page, db_copy, video_report):
    chunk = video_report.chunks[0]
    delete_photos(db_copy, {reference.id for reference in (*chunk.references, chunk.lookahead)})
    page = open_page(write_page(db_copy, thumbnails=0, pairs=0, video_frames=2), "videos")
    assert page.locator(".video img, video").count() == 0
    assert page.locator(".chunk").get_by_text("has been removed").count() == len(chunk.references) + 1


def test_pairs_scores_and_curves_match_stored_values(open_page, city_db, city_page):
    page = open_page(city_page, "pairs")
    assert page.locator(".pair").count() == len(load_pairs(city_db))

    tab = open_tab(page, "evaluations")
    rows = list_evaluation_records(city_db)[0]["report"]["rows"]
    for row_index, row in enumerate(rows, 1):
        assert f"{row['metrics']['psnr']['value']:.2f}" in tab.locator("tr").nth(row_index).inner_text()
    assert tab.locator("tr:has(.best) th").all_inner_texts() == ["warp"]
    drift_point_count = sum(len(row["drift"]["psnr"]) for row in rows)
    assert tab.locator("svg").first.locator("circle").count() == drift_point_count

    tab = open_tab(page, "training")
    flow, pixel, psnr = (chart.locator("title").all_text_contents() for chart in tab.locator("svg").all())
    assert flow == ["<u>run: 0.1 at 10", "<u>run: 0.05 at 20", "<u>run: 0.0333333 at 30"]
    assert pixel[-1] == "<u>run/decoder: 0.7 at 5"
    assert psnr == ["<u>run: 21.5 at 30"]
    assert "35 steps in 2.0 min" in tab.inner_text()


def test_empty_database_has_text_on_every_tab(open_page, tmp_path):
    page = open_page(write_page(Database.create(tmp_path / "db")))
    assert all(open_tab(page, tab).inner_text() for tab in TABS)


def test_photo_shows_pose_failure_and_read_error(open_page, tmp_path):
    db = create_catalog(tmp_path / "db", [(10, 10)], has_poses=False)
    db.pose_attempts.create_table()
    db.pose_attempts.write_rows([PoseAttempt(db.photos.list_rows()[0].id, "", "it overlaps no other photo")])
    text = open_page(write_page(db)).inner_text("#photo")
    assert "No pose: it overlaps no other photo." in text
    assert "corrupt or missing" in text


def test_route_length_is_correct_across_antimeridian(open_page, tmp_path):
    locations = [(-16.8, 179.9995), (-16.8, -179.9995)]
    page = open_page(write_page(create_catalog(tmp_path / "db", locations), thumbnails=0))
    page.check("[value=route]")
    for location in locations:
        click_location(page, *location)
    assert page.inner_text("#route-summary") == "2 points, 107 m"


def test_page_of_100000_photos_is_small_and_selectable(open_page, tmp_path):
    street_indices, step_indices = np.divmod(np.arange(100_000), 1000)
    locations = np.column_stack([37.5 + 9e-4 * street_indices, 127 + 1e-4 * step_indices])
    db = create_catalog(tmp_path / "db", locations, times=(1.6e9 + 1e6 * street_indices).tolist())
    path = write_page(db, thumbnails=0)
    assert path.stat().st_size < 100 * len(locations)
    page = open_page(path)
    target_index = 61_803
    target_location = locations[target_index].tolist()
    assert page.locator("#dates label").count() == 4
    page.locator("#street-map").hover(position=get_map_pixel(page, *target_location))
    page.mouse.wheel(0, -1400)
    page.wait_for_function("streetMap.pixelsPerMeter > 1")
    page.evaluate(WAIT_FOR_PAINT)
    click_location(page, *target_location)
    assert page.inner_text("#photo h2") == f"{target_index}.jpg"
    expected_command = "swm inspect --db db --html near_37.55490_127.08030.html --near=37.55490,127.08030"
    assert page.inner_text("#photo code") == expected_command
