import shutil

import numpy as np
import pytest
from PIL import Image

from stages.errors import InputError
from stages.ingest.driving import clip_import
from stages.store.clips import list_clip_ids
from tests.support.anonymization import compute_gradient
from tests.support.ingestion import ingest_unblurred
from tests.support.landmarks import encode_image
from tests.support.photos import write_photo
from tests.support.recordings import (
    IMAGE_SIZE,
    KARLSRUHE,
    compute_max_clip_error,
    load_clips,
    write_kitti,
    write_shard,
)

GRAY_IMAGE = np.full((*IMAGE_SIZE[::-1], 3), 90, np.uint8)


@pytest.fixture
def drive(tmp_path):
    return write_kitti(tmp_path / "day")


def get_frame_path(drive, index):
    return drive / f"image_02/data/{index:010}.png"


def list_clip_lengths(db):
    return [len(clip.rgb) for clip in load_clips(db)]


def test_missing_frame_ends_clip_and_corrupt_frame_skips_only_its_clip(db, tmp_path):
    drive = write_kitti(tmp_path / "day", frame_count=30)
    timestamps = (drive / "image_02/timestamps.txt").read_text().splitlines()
    (drive / "image_02/timestamps.txt").write_text("\n".join([*timestamps[:9], "", *timestamps[10:]]))
    get_frame_path(drive, 29).write_bytes(b"")
    (skip,) = ingest_unblurred(db, drive, clip_frames=10, clip_size="128x72").skipped
    assert "empty, corrupt" in skip.reason
    assert list_clip_lengths(db) == [9, 10]
    assert compute_max_clip_error(db, KARLSRUHE) < 0.4


def test_rerun_keeps_clips_and_other_settings_need_overwrite(db, drive, tmp_path):
    ingest_unblurred(db, write_photo(tmp_path / "a.jpg"), drive, clip_size="128x72")
    content_token = db.stages.load_record("ingest").content_token
    db.stages.save_record("pair", {})
    assert ingest_unblurred(db, drive, clip_size="128x72").clips_added == 0
    assert db.stages.load_record("pair")
    assert ingest_unblurred(db, drive).clips_added == 0
    with pytest.raises(InputError, match="add --overwrite"):
        ingest_unblurred(db, drive, clip_frames=10)
    assert list_clip_lengths(db) == [20] and db.stages.load_record("pair")
    assert ingest_unblurred(db, drive, clip_frames=10, overwrite=True).clips_added == 2
    assert ingest_unblurred(db, drive).clips_added == 0
    assert list_clip_lengths(db) == [10, 10]
    assert db.stages.load_record("pair") is None
    assert (db.stages.load_record("ingest").content_token, len(db.photos)) == (content_token, 1)


@pytest.mark.slow
def test_clips_with_unknown_settings_need_overwrite(run_swm, db, drive):
    ingest_unblurred(db, drive, clip_frames=10)
    (db.root / "ingest.sqlite").unlink()
    command = "ingest", drive, "--no-blur", "--db", db.root
    assert "--overwrite" in run_swm(*command, exit_code=2).stderr and len(load_clips(db)) == 2
    run_swm(*command, "--overwrite")
    assert len(load_clips(db)) == 1


@pytest.mark.slow
def test_clips_are_blurred_by_default_and_stay_blurred(db, ingest_source, detector_inputs, tmp_path):
    drive = write_kitti(tmp_path / "kitti/2011_09_26", frame_count=8)
    max_gradients = []
    for blur in False, True, False:
        ingest_source(drive, blur=blur)
        (clip,) = load_clips(db)
        max_gradients.append(max(compute_gradient(rgb).max() for rgb in clip.rgb))
    assert max_gradients[2] == max_gradients[1] < max_gradients[0] / 10


@pytest.mark.parametrize("has_records", [True, False])
def test_edited_frame_replaces_only_its_clip(has_records, db, drive):
    ingest_unblurred(db, drive, clip_frames=10)
    clip_ids = list_clip_ids(db)
    db.stages.save_record("pair", {})
    if not has_records:
        (db.root / "ingest.sqlite").unlink()
    get_frame_path(drive, 13).write_bytes(encode_image(GRAY_IMAGE))
    report = ingest_unblurred(db, drive, clip_frames=10)
    assert (report.clips, report.clips_added) == (2, 1)
    assert (load_clips(db)[1].rgb[3] == 90).all()
    assert list_clip_ids(db) == clip_ids and db.stages.load_record("pair") is None


def test_edited_archive_replaces_its_clip(db, tmp_path):
    ingest_unblurred(db, write_shard(tmp_path / "a.tar"))
    ingest_unblurred(db, write_shard(tmp_path / "a.tar", overrides={"rgb.png": encode_image(GRAY_IMAGE)}))
    (clip,) = load_clips(db)
    assert (clip.rgb == 90).all()


def test_unusable_edited_frame_removes_its_clip(db, drive):
    ingest_unblurred(db, drive, clip_frames=12)
    get_frame_path(drive, 13).write_bytes(encode_image(GRAY_IMAGE[::2, ::2]))
    (skip,) = ingest_unblurred(db, drive).skipped
    assert "frames 12 to 19" in skip.reason
    assert list_clip_lengths(db) == [12]


def test_transparent_pixels_are_erased(db, drive):
    with Image.open(get_frame_path(drive, 0)) as image:
        rgb = np.array(image)
    is_opaque = rgb.max(axis=2) == 0
    get_frame_path(drive, 0).write_bytes(encode_image(np.dstack([rgb, 255 * is_opaque.astype(np.uint8)])))
    ingest_unblurred(db, drive)
    (clip,) = load_clips(db)
    assert np.ptp(clip.rgb[0], axis=2).max() < 10 and np.ptp(clip.rgb[1], axis=2).max() > 200


def test_copied_drive_stays_current_and_is_hashed_once(db, drive, tmp_path, monkeypatch):
    ingest_unblurred(db, drive)
    db.stages.save_record("pair", {})
    copied_day = shutil.copytree(drive.parent, tmp_path / "copy")
    assert ingest_unblurred(db, copied_day).clips_added == 0
    monkeypatch.setattr(clip_import, "stage_clip", lambda *_: pytest.fail("a rerun must not read frames"))
    assert ingest_unblurred(db, copied_day).clips == 1
    assert db.stages.load_record("pair")
