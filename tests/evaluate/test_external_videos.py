import json

import numpy as np
import pytest
from PIL import Image

from stages import evaluate
from stages.errors import InputError
from stages.evaluate import EvaluateSettings
from stages.evaluate.protocols import choose_protocol
from tests.support.videos import encode_test_video

pytestmark = pytest.mark.slow


def write_unpadded_pngs(directory, frames):
    directory.mkdir(parents=True, exist_ok=True)
    for index, rgb in enumerate(frames):
        Image.fromarray(rgb).save(directory / f"{index}.png")


@pytest.fixture(scope="module")
def true_videos(street_db):
    """The frames are twice as large as those that are scored."""
    cases = choose_protocol(street_db, EvaluateSettings(frames=12)).cases
    return [[target.rgb for target in case.load_targets()] for case in cases]


def test_external_videos_form_first_row(street_db, true_videos, evaluate_quickly, tmp_path):
    write_unpadded_pngs(tmp_path / "000", true_videos[0])
    encode_test_video(tmp_path / "001.mp4", true_videos[1])
    report = evaluate_quickly(street_db, videos=[tmp_path])
    assert [row.name for row in report.rows] == [str(tmp_path), "warp", "nearest"]
    png_psnr, mp4_psnr = report.rows[0].sequences["psnr"]
    assert png_psnr == 100
    assert 30 < mp4_psnr < 100


@pytest.mark.parametrize(
    ("write_video", "message"),
    [
        (lambda path, frames: None, "has no 001.mp4"),
        (lambda path, frames: write_unpadded_pngs(path, frames[1:]), "must have 12 frames.* has 11"),
        (lambda path, frames: encode_test_video(path.with_suffix(".mp4"), frames * 2), "has more"),
        (lambda path, frames: write_unpadded_pngs(path, np.array(frames)[:, :99]), "not the aspect ratio"),
        (lambda path, frames: path.with_suffix(".mp4").write_text("no video"), "is not an MP4"),
    ],
)
def test_invalid_video_is_rejected_before_scoring(
    street_db, true_videos, evaluate_quickly, tmp_path, write_video, message
):
    write_unpadded_pngs(tmp_path / "000", true_videos[0])
    write_video(tmp_path / "001", true_videos[1])
    with pytest.raises(InputError, match=message):
        evaluate_quickly(street_db, tmp_path / "saved", videos=[tmp_path])
    assert not (tmp_path / "saved").exists()


def test_generating_exported_cameras_matches_warp_row(
    copy_street_db, run_swm, quick_values, evaluate_quickly, tmp_path
):
    db = copy_street_db(single_date=True)  # No photo is then excluded, as in `swm generate`.
    export_directory = tmp_path / "cases"
    video_directory = tmp_path / "videos"
    evaluate.export(db, EvaluateSettings(sequences=1, **quick_values), export_directory)
    description = json.loads((export_directory / "000.json").read_text())
    assert description == {"frames": 12, "fps": 10, "size": [128, 72], "barred": []}
    options = "--model", "warp", "--size", "128x72", "--out", f"{video_directory}/000/"
    run_swm("generate", "--db", db.root, "--route", export_directory / "000.geojson", *options)
    rows = evaluate_quickly(db, videos=[video_directory], sequences=1).rows
    external_psnr, warp_psnr, _ = (row.metrics["psnr"].value for row in rows)
    assert external_psnr == pytest.approx(warp_psnr, abs=0.1)
