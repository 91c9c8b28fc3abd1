"""The poses that swm 0.2.0 imported from a reconstruction are identified among the other photos."""

from dataclasses import replace

import pytest

from stages.store.database import Database
from stages.store.imported_poses import list_imported_poses
from stages.store.ingest_tables import open_ingest_tables
from stages.store.schema import Photo, Pose, StoredImageRecord
from stages.utils.integrity import write_record

# The preprocessing fingerprints are those of swm 0.2.0. The second value is the signature of each file.
IMAGE_RECORDS = {
    "calibrated": ("2748e2483ab9df963a6d", "1@1"),
    "calibrated_blurred": ("8828503d0c7780a6c894", "1@1"),
    "default_width": ("c4b939a9281c4e49d29f", "1@1"),
    "other_width_blurred": ("c7fb4da163b41667940f", "1@1"),
    "masked": ("5e10438554dc3e42fca0", "1@1 1@1"),
    "cropped_panorama": ("7bc9ff22b92416c2655f", "1@1"),
}


def write_legacy_record(db, stage, settings, report):
    values = {"inputs": None, "settings": settings, "content": stage, "seal": None, "report": report}
    write_record(db.get_path(f"reports/{stage}.json"), values)


def migrate_imported_poses(db):
    with db.lock_for_writing():
        return sorted(list_imported_poses(db))


@pytest.fixture
def db(tmp_path):
    """A database whose photos all have a complete pose in their tags, and whose last ingest posed none."""
    db = Database.create(tmp_path / "db")
    photo = Photo("", "", "street", 0, "perspective", 64, 32, 0, 0, alt=0, heading=0, pitch=0, roll=0)
    db.photos.write_rows(
        replace(photo, id=id, projection="equirectangular" if "panorama" in id else "perspective")
        for id in IMAGE_RECORDS
    )
    open_ingest_tables(db).stored_images.write_rows(
        StoredImageRecord(id, *values, "", 64, 32, "", None, "unchecked")
        for id, values in IMAGE_RECORDS.items()
    )
    write_legacy_record(db, "ingest", {}, {"photos": len(IMAGE_RECORDS), "posed": 0})
    return db


def test_only_calibrated_photos_of_mixed_database_are_marked(db):
    assert migrate_imported_poses(db) == ["calibrated", "calibrated_blurred"]


def test_pose_that_depth_solved_again_is_not_marked(db):
    db.poses.write_rows([Pose("calibrated", "solved", 0, 0, 0, 0, 0, 0, 60)])
    write_legacy_record(db, "depth", {"poses": "refine"}, {})
    assert migrate_imported_poses(db) == ["calibrated_blurred"]
    db.stages.invalidate_record("depth")
    assert migrate_imported_poses(db) == ["calibrated_blurred"]
