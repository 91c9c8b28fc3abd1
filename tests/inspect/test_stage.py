import json
import shutil
import subprocess
import sys
from datetime import datetime

import pytest

from stages import inspect
from stages.inspect.summary import DiskUsage, summarize_database
from stages.store.database import Database
from stages.store.pairs import load_pairs
from stages.store.queries import measure_disk_usage
from tests.support.inspect_page import create_catalog, write_page


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_report_counts_database_contents(run_swm, city_db, video_report):
    result = run_swm("inspect", "--db", city_db.root, "--json")
    report = json.loads(result.stdout)
    expected = dict.fromkeys(["photos", "panoramas", "posed", "indexed"], len(city_db.photos))
    expected |= {"sequences": 2, "pairs": len(load_pairs(city_db)), "clips": 2, "videos": 1, "evaluations": 1}
    assert {key: report[key] for key in expected} == expected
    assert report["size"] == {"bytes": sum(map(len, read_files(city_db.root).values())), "estimated": False}
    assert set(report["stages"].values()) == {"current"}
    assert "2024-04-08 to 2024-05-23" in " ".join(result.stderr.split())
    assert f"{city_db.format_command('generate')} --route ROUTE" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modify_database", "expected_states", "expected_command"),
    [
        (lambda db: db.stages.save_record("ingest", {}), "current stale stale stale", "depth"),
        (lambda db: db.stages.invalidate_record("depth"), "current missing stale stale", "depth"),
        (lambda db: db.get_path("index.npy").unlink(), "current current stale stale", "index"),
        (lambda db: db.get_path("pairs.jsonl").write_text(""), "current current current stale", "pair"),
        (lambda db: db.stages.invalidate_record("pair"), "current current current missing", "generate"),
    ],
)
def test_next_command_is_first_pending_stage(db_copy, modify_database, expected_states, expected_command):
    modify_database(db_copy)
    report = summarize_database(db_copy)
    assert [report.stages[stage] for stage in ("ingest", "depth", "index", "pair")] == expected_states.split()
    assert report.next.startswith(db_copy.format_command(expected_command))


@pytest.mark.slow
def test_next_command_names_moved_database(db_copy, tmp_path):
    moved_db = Database(shutil.move(db_copy.root, tmp_path / "new directory"))
    assert summarize_database(moved_db).next == f"swm generate --db '{moved_db.root}' --route ROUTE"


def test_empty_database_suggests_ingest(tmp_path):
    db = Database.create(tmp_path / "db")
    assert summarize_database(db).next == db.format_command("ingest")
    assert json.loads("".join(inspect.geojson(db))) == {"type": "FeatureCollection", "features": []}


@pytest.mark.slow
def test_geojson_has_every_photo_at_its_pose(run_swm, city_db):
    features = json.loads(run_swm("inspect", "--db", city_db.root, "--geojson").stdout)["features"]
    assert [feature["id"] for feature in features] == [photo.id for photo in city_db.photos.list_rows()]
    for feature in features:
        photo = city_db.photos[feature["id"]]
        pose = city_db.poses[feature["id"]]
        properties = feature["properties"]
        assert feature["geometry"] == {"type": "Point", "coordinates": [pose.lon, pose.lat, pose.alt]}
        assert properties["file"] == photo.name
        assert properties["heading"] == pose.heading
        assert properties["projection"] == "equirectangular"
        assert datetime.fromisoformat(properties["time"]).timestamp() == photo.time


def test_geojson_uses_only_metadata_of_unposed_photo(tmp_path):
    db = create_catalog(tmp_path / "db", [(-33.9, 151.2)], has_poses=False)
    (feature,) = json.loads("".join(inspect.geojson(db)))["features"]
    assert feature["geometry"]["coordinates"] == [151.2, -33.9]
    assert [feature["properties"][key] for key in ("heading", "time", "pose")] == [None] * 3


@pytest.mark.slow
def test_size_of_large_directory_is_estimated_accurately(tmp_path):
    db = Database.create(tmp_path / "db")
    for index in range(5120):
        path = db.get_item_path("photos", f"{index % 256:02x}{index}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(index % 7))
    size, is_estimate = measure_disk_usage(db)["photos"]
    assert is_estimate
    assert size == pytest.approx(3 * 5120, rel=0.02)
    assert str(DiskUsage(size, is_estimate)).startswith("about 15.")


@pytest.mark.slow
def test_inspect_does_not_modify_database(db_copy):
    original_files = read_files(db_copy.root)
    write_page(db_copy, thumbnails=2, pairs=1)
    assert read_files(db_copy.root) == original_files


@pytest.mark.slow
def test_summary_imports_no_heavy_module():
    code = "import sys, stages.inspect; print(*{'torch', 'cv2', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--geojson", "--json"], "Choose one"),
        (["--run", "run"], "Add --html"),
        (["--html", "page.txt"], "FILE.html"),
        (["--html", "page.html", "--near", "north"], "LAT,LON"),
        (["--html", "page.html", "--match", "nothing*"], "No photo name matches"),
        (["--html", "page.html", "--run", "nowhere"], "is not a run directory"),
    ],
)
def test_invalid_options_are_rejected(run_swm, city_db, tmp_path, arguments, message):
    result = run_swm("inspect", "--db", city_db.root, *arguments, exit_code=2, cwd=tmp_path)
    assert message in result.stderr
    assert not result.stdout
    assert not list(tmp_path.iterdir())
