"""The stored names of format 1. Renaming a Python field must not change any expected value here."""

import json
import sqlite3
from contextlib import closing
from dataclasses import fields

import numpy as np
import pytest

from stages.store import schema
from stages.store.clips import save_clip
from stages.store.imported_poses import mark_poses_imported
from stages.store.ingest_tables import open_ingest_tables
from stages.store.pairs import Pair, load_pairs, save_pairs
from stages.store.points import PointObservations, encode_points, save_points
from stages.utils.hashing import compute_fingerprint
from tests.support.stored_items import make_clip, make_photo, make_pose

EXPECTED_COLUMNS = {
    "catalogue.sqlite": {
        "photos": "id name sequence rank projection width height lat lon alt time heading pitch roll hfov "
        "gps_accuracy_m device author licence",
        "photos_sequence_rank": "sequence rank",
        "poses": "id method lat lon alt heading pitch roll hfov lens_focal k1 k2",
        "attempts": "id fingerprint failure scale_sigma",
        "imported_poses": "id",
    },
    "ingest.sqlite": {
        "origins": "id version photo",
        "receipts": "id recipe files picture width height folder label faces",
        "receipts_folder": "folder",
        "receipts_label": "label",
        "receipts_faces": "faces",
        "visits": "id stamp photos sequences skipped",
        "visits_stamp": "stamp",
        "holders": "id visit",
        "manifests": "id name",
        "source_settings": "id values_json",
        "migrations": "id",
    },
}
SCHEMAS = [value for value in vars(schema).values() if isinstance(value, schema.TableSchema)]
PAIR = Pair(None, ["ab12"], [make_pose().geo], 90.0, ["cd34"], 60.0)


def read_column_names(path):
    """Return the columns of each table and index in a SQLite file."""
    with closing(sqlite3.connect(path)) as connection:
        entries = connection.execute("SELECT type, name FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        return {
            name: " ".join(
                row[0] for row in connection.execute(f"SELECT name FROM pragma_{type}_info(?)", [name])
            )
            for type, name in entries
        }


def test_tables_and_indexes_have_released_columns(db):
    db.pose_attempts.create_table()
    mark_poses_imported(db, [])
    open_ingest_tables(db)
    assert {name: read_column_names(db.root / name) for name in EXPECTED_COLUMNS} == EXPECTED_COLUMNS


@pytest.mark.parametrize("table_schema", SCHEMAS, ids=lambda table_schema: table_schema.name)
def test_column_map_lists_every_field_in_order(table_schema):
    assert table_schema.fields == [field.name for field in fields(table_schema.row_type)]


def test_table_is_queried_by_field_names(db):
    table = open_ingest_tables(db).source_files
    rows = [schema.SourceFileRecord("a", "1", "ab12"), schema.SourceFileRecord("b", "1", "cd34")]
    table.write_rows(rows)
    assert table.list_rows(photo_id="cd34") == table.find_rows("photo_id", ["cd34"]) == rows[1:]
    table.delete_rows(["b"])
    assert list(table.iter_columns("photo_id")) == [("ab12",)]


def test_row_fingerprints_match_released_values():
    assert compute_fingerprint(make_photo()) == "0171fc6a5a48e01cc58b"
    assert compute_fingerprint(make_pose()) == "3263fa35174998e1b9e6"
    assert compute_fingerprint(PAIR) == "f9bd4b1b9e3b883950f9"


def test_pairs_file_has_released_encoding(db):
    save_pairs(db, [PAIR])
    assert db.get_path("pairs.jsonl").read_text() == (
        '{"clip":null,"targets":["ab12"],"poses":[[37.5,127.0,1.0,2.0,3.0,4.0]],"hfov":90.0,'
        '"references":["cd34"],"gap_s":60.0}\n'
    )
    assert load_pairs(db) == [PAIR]


def test_item_files_have_released_keys(db):
    save_clip(db, make_clip("ab12", "vehicle"))
    with np.load(db.get_item_path("clips", "ab12")) as stored:
        assert list(stored) == ["info", "rgb", "distance", "moving", "ground"]
        assert list(json.loads(str(stored["info"]))) == [
            "id",
            "path",
            "time",
            "fps",
            "hfov",
            "caption",
            "poses",
        ]
    save_points(db, "ab12", encode_points(PointObservations(*np.arange(5))))
    with np.load(db.get_item_path("points", "ab12")) as stored:
        assert dict(stored) == {"ids": 0, "origins": 1, "photo": 2, "point": 3, "rays": 4}
