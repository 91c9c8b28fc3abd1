import base64
import shutil

import cv2
import numpy as np
import pytest

from stages import generate
from stages.formats.video import iter_video_frames
from stages.geometry.geodesy import LocalFrame
from stages.inspect.video_previews import create_video_preview
from stages.store.database import Database
from stages.store.deletion import delete_photos
from stages.store.images import load_photo, save_mask, save_photo
from stages.store.results import list_video_records
from tests.support.inspect_page import decode_data_url
from tests.support.raytraced_street import compute_psnr

pytestmark = pytest.mark.slow

PHOTO_CHANGES = {
    "blurred": lambda db, photo_id: save_photo(db, photo_id, load_photo(db, photo_id) // 8 * 8),
    "masked": lambda db, photo_id: save_mask(db, photo_id, np.eye(8, dtype=bool)),
    "deleted": lambda db, photo_id: db.get_item_path("photos", photo_id).unlink(),
    "uncataloged": lambda db, photo_id: db.photos.delete_rows([photo_id]),
    "removed": lambda db, photo_id: delete_photos(db, [photo_id]),
}


def generate_frames(db, route_path, directory, **settings):
    generate.run(db, route_path, generate.GenerateSettings(model="warp", fps=1, **settings), f"{directory}/")
    return [cv2.imread(str(path)) for path in sorted(directory.glob("*.png"))]


def test_chunks_cover_video_with_nearby_photos(city_db, video_report):
    (record,) = list_video_records(city_db)
    preview = create_video_preview(city_db, record, 1000)
    frame_indices = [index for chunk in preview["chunks"] for index in range(chunk["start"], chunk["stop"])]
    assert frame_indices == list(range(video_report.frames))
    frames = list(iter_video_frames(video_report.out))
    for chunk in preview["chunks"]:
        last_camera_frame = LocalFrame(*preview["cameras"][chunk["stop"] - 1][:2])
        assert np.linalg.norm(last_camera_frame.to_local(*chunk["lookahead"]["location"])) < 8
        assert chunk["references"]
        warp = cv2.resize(decode_data_url(chunk["warp"]), video_report.size, interpolation=cv2.INTER_AREA)
        is_valid = warp.max(axis=2) > 30
        assert compute_psnr(warp[is_valid], frames[chunk["warp_frame"]][is_valid]) > 16
    assert len(create_video_preview(city_db, record, 5)["chunks"]) == 1


def test_chunks_show_recorded_photos_and_angles(city_db, video_report):
    (record,) = list_video_records(city_db)
    distant_photo = city_db.photos.list_rows()[-1]
    reference = {"id": distant_photo.id, "heading": 0, "pitch": 0, "roll": 0, "hfov": 60}
    record["report"]["chunks"][0]["references"] = [reference, reference | {"pitch": 89}]
    horizontal, upward = create_video_preview(city_db, record, 2)["chunks"][0]["references"]
    assert horizontal["name"] == upward["name"] == distant_photo.name
    assert decode_data_url(upward["image"]).mean() > decode_data_url(horizontal["image"]).mean()


def test_record_without_chunks_reports_unknown_references(city_db, video_report):
    (record,) = list_video_records(city_db)
    del record["report"]["chunks"]
    preview = create_video_preview(city_db, record, 2)
    assert preview["mp4"]
    assert preview["chunks"] == []
    assert "references are unknown" in preview["errors"][0]


def test_preview_keeps_chunks_of_missing_or_replaced_video(db_copy, tmp_path):
    (record,) = list_video_records(db_copy)
    preview = create_video_preview(db_copy, record | {"path": tmp_path / "missing.mp4"}, 5)
    assert preview["mp4"] is None
    assert len(preview["chunks"]) == 1
    assert "no longer" in preview["errors"][0]
    preview = create_video_preview(db_copy, record | {"files": {"<i>walk.mp4": "1@1"}}, 5)
    assert "replaced" in preview["errors"][0]


def test_preview_does_not_need_index(db_copy):
    db_copy.stages.invalidate_record("index")
    db_copy.get_path("index.npy").unlink()
    preview = create_video_preview(db_copy, list_video_records(db_copy)[0], 5)
    assert preview["mp4"]
    assert preview["chunks"][0]["warp"]
    assert preview["errors"] == []


@pytest.mark.parametrize("change", PHOTO_CHANGES)
def test_video_is_omitted_after_photo_changes(db_copy, video_report, change):
    PHOTO_CHANGES[change](db_copy, video_report.chunks[0].lookahead.id)
    db_copy.stages.invalidate_record("index")
    preview = create_video_preview(db_copy, list_video_records(db_copy)[0], 2)
    assert preview["mp4"] is None
    assert "blurred, masked, replaced or removed" in preview["errors"][0]


def test_video_is_embedded_from_copied_database(city_db, video_report, tmp_path):
    db = Database(shutil.copytree(city_db.root, tmp_path / "db", copy_function=shutil.copyfile))
    assert create_video_preview(db, list_video_records(db)[0], 2)["mp4"]


def test_video_without_photo_signatures_is_omitted(city_db, video_report):
    (record,) = list_video_records(city_db)
    del record["photo_signatures"]
    preview = create_video_preview(city_db, record, 2)
    assert preview["mp4"] is None
    assert preview["chunks"]
    assert "earlier version of swm" in preview["errors"][0]


def test_other_images_in_frame_directory_are_never_embedded(db_copy, route_path, tmp_path):
    directory = tmp_path / "frames"
    generate_frames(db_copy, route_path, directory, size=(96, 64))
    record = list_video_records(db_copy)[-1]
    white_image = np.full((64, 96, 3), 255, np.uint8)
    cv2.imwrite(str(directory / "a.png"), white_image)
    preview_path = tmp_path / "preview.mp4"
    preview_path.write_bytes(base64.b64decode(create_video_preview(db_copy, record, 2)["mp4"]))
    assert [frame.mean() < 200 for frame in iter_video_frames(preview_path)] == [True, True]

    cv2.imwrite(str(directory / "000001.png"), white_image)
    preview = create_video_preview(db_copy, record, 2)
    assert preview["mp4"] is None
    assert "replaced" in preview["errors"][0]


@pytest.mark.parametrize("size", [(256, 144), (70, 126)])
def test_panels_contain_unchanged_output_next_to_warp(db_copy, route_path, tmp_path, size):
    width, height = size
    label_height = height // 5
    frames = generate_frames(db_copy, route_path, tmp_path / "frames", size=size)
    panels = generate_frames(db_copy, route_path, tmp_path / "100% panels", size=size, panels=True)
    for frame, panel in zip(frames, panels, strict=True):
        assert panel.shape[1] == 2 * width
        assert panel.shape[0] % 2 == 0
        assert np.array_equal(panel[label_height:height, width:], frame[label_height:])
        warp = panel[label_height:height, :width]
        is_valid = warp.any(axis=2)
        assert compute_psnr(warp[is_valid], frame[label_height:][is_valid]) > 18
        assert all(cell[len(cell) // 2 :].std() > 10 for cell in np.array_split(panel[height:], 4, axis=1))
    assert not create_video_preview(db_copy, list_video_records(db_copy)[-1], 2)["errors"]
