import html
import re
from pathlib import Path

import pytest

from stages import inspect
from stages.errors import InputError
from stages.store.database import Database
from stages.store.results import list_evaluation_records, save_evaluation_record
from stages.utils.integrity import read_record
from stages.utils.serialization import write_json
from tests.support.inspect_page import create_catalog, read_page_data, write_page


def list_commands(page_path, tab):
    section = re.search(rf'<section data-tab="{tab}".*?</section>', page_path.read_text(), re.DOTALL)[0]
    return [html.unescape(command) for command in re.findall("<code>(.*?)</code>", section)]


def write_evaluation_page(root, report):
    db = Database.create(root)
    save_evaluation_record(db, {}, report)
    return write_page(db).read_text()


def make_evaluation_report(case_count):
    estimate = {"value": 20.0, "low": 19.0, "high": 21.0, "sequences": case_count}
    row = {"name": "warp", "metrics": {"psnr": estimate}, "drift": {}, "difference": {"psnr": estimate}}
    return {
        "protocol": "holdout",
        "model": "warp",
        "size": [64, 48],
        "masks": None,
        "metrics": {"psnr": {"label": "PSNR", "unit": "dB", "better": "higher", "digits": 2}},
        "rows": [row],
        "sequences": [{"name": "removed_photo.jpg"}] * case_count,
        "unavailable": {},
        "notes": [],
    }


def test_existing_page_is_replaced_only_with_overwrite(tmp_path):
    db = Database.create(tmp_path / "db")
    path = tmp_path / "page.html"
    path.write_text("original")
    with pytest.raises(InputError, match="--overwrite"):
        inspect.run(db, inspect.InspectSettings(), path)
    assert path.read_text() == "original"
    inspect.run(db, inspect.InspectSettings(), path, overwrite=True)
    assert path.read_text().startswith("<!doctype html>")


@pytest.mark.parametrize("root", ["private/my db", "private/../private/my db"])
def test_commands_name_database_and_follow_prerequisites(tmp_path, monkeypatch, root):
    create_catalog(tmp_path / "private" / "my db", [(10, 10)] * 2, times=[1.6e9, 1.7e9])
    monkeypatch.chdir(tmp_path)
    path = write_page(Database(Path(root)))
    prerequisites = ["swm depth --db 'my db'", "swm index --db 'my db'"]
    generate_command = "swm generate --db 'my db' --route route.geojson"
    assert list_commands(path, "map") == [*prerequisites, generate_command]
    assert list_commands(path, "videos") == [*prerequisites, generate_command]
    assert list_commands(path, "pairs") == [*prerequisites, "swm pair --db 'my db'"]
    assert list_commands(path, "evaluations") == [*prerequisites, "swm evaluate --db 'my db'"]
    assert list_commands(path, "training")[0].startswith("swm inspect --db 'my db' --html ")
    assert list_commands(path, "contents") == prerequisites[:1]
    assert "private" not in path.read_text()


@pytest.mark.parametrize("times", [None, [1.6e9, 1.6e9 + 60]])
def test_pair_command_is_not_suggested_for_single_date(tmp_path, times):
    path = write_page(create_catalog(tmp_path / "db", [(10, 10)] * 2, times=times), thumbnails=0)
    assert list_commands(path, "pairs") == []
    assert "at least two dates" in path.read_text()


@pytest.mark.slow
def test_command_excludes_remark_about_settings(db_copy):
    db_copy.stages.invalidate_record("ingest")
    path = write_page(db_copy, thumbnails=0, videos=0)
    assert list_commands(path, "contents") == ["swm synth --db copy"]
    assert "</code> (with the same settings as before)" in path.read_text()


@pytest.mark.parametrize("case_count", [4, 5])
def test_intervals_require_five_test_cases(tmp_path, case_count):
    text = write_evaluation_page(tmp_path / "db", make_evaluation_report(case_count))
    cell = re.search("<td>(.*?)</td>", text, re.DOTALL)[1]
    assert cell == ("† 20.00 <small>± 1.00</small>" if case_count == 5 else "20.00")


def test_page_omits_photo_names_of_evaluations(tmp_path):
    text = write_evaluation_page(tmp_path / "db", make_evaluation_report(5))
    assert "5 test photos" in text
    assert "removed_photo" not in text


@pytest.mark.slow
def test_page_contains_no_absolute_path(db_copy, video_report, tmp_path):
    home = tmp_path / "Jane O'Private"
    home.mkdir()
    db = Database(db_copy.root.rename(home / "db"))
    model = str(home / "run" / "model.safetensors")
    (record_path,) = db.get_path("videos").glob("*.json")
    record = read_record(record_path)
    record["report"]["model"] = model
    write_json(record_path, record)
    report = list_evaluation_records(db)[0]["report"]
    report["model"] = model
    report["rows"][0]["name"] = model
    report["notes"] = [f"{model}: only 10% of the frames could be posed."]
    save_evaluation_record(db, {"models": [model]}, report)
    write_json(home / "run" / "run.json", {"settings": {"init": model, "others": [model, model]}})
    db.get_item_path("photos", video_report.photos[0]).unlink()

    text = write_page(db, runs=(home / "run",)).read_text()
    assert "Private" not in text
    assert str(tmp_path.parent) not in text
    assert "swm generate --db db" in text
    assert "corrupt or missing" in text
    assert "model.safetensors: only 10%" in text


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["reports/depth.json", "evaluations/*.json", "videos/*.json"])
@pytest.mark.parametrize("content", ["truncat", "{}"])
def test_corrupt_record_is_logged_and_page_is_written(db_copy, caplog, pattern, content):
    (path,) = db_copy.root.glob(pattern)
    path.write_text(content)
    page_path = write_page(db_copy, thumbnails=0, pairs=0)
    assert f"{path} is corrupt" in caplog.text
    assert len(read_page_data(page_path)["photos"]["name"]) == len(db_copy.photos)
