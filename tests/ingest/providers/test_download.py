import json
import logging
from collections import Counter
from pathlib import Path

import pytest

from stages.errors import InputError
from stages.generate.output import write_credits
from stages.ingest import IngestSettings, open_sources, preprocess, scheduler
from stages.ingest.providers import http_client
from stages.store.images import load_mask, load_photo
from tests.support.ingestion import ingest_unblurred
from tests.support.photos import SEOUL, compute_mean_error, make_image
from tests.support.provider_server import (
    CAPTURE_TIME,
    TOKEN,
    ServedImage,
    make_graph_error,
    run_provider_server,
)


def test_images_are_stored_with_tags_and_credits(provider, server, ingest_provider, db, tmp_path):
    server.images[3].is_panorama = True
    assert ingest_provider(provider).added == 4
    for photo, image in zip(db.photos.list_rows(), server.images, strict=True):
        assert (photo.lat, photo.lon, photo.time, photo.heading) == (image.lat, image.lon, image.time, 90)
        assert (photo.projection == "equirectangular") == image.is_panorama
        expected = make_image(image.id, (photo.width, photo.height))
        assert compute_mean_error(load_photo(db, photo.id), expected) < 4
    assert sorted(path.split("/")[3][:2] for path in server.list_downloads()) == ["hd", "sd", "sd", "sd"]
    write_credits(tmp_path / "credits.txt", db.photos.list_rows())
    license_name = {"panoramax": "etalab-2.0", "mapillary": "CC-BY-SA-4.0"}[provider]
    credits = (tmp_path / "credits.txt").read_text()
    assert f"author 1 ({license_name})\n  {provider}/1\n  {provider}/3" in credits


def test_rate_limits_and_broken_responses_are_retried(provider, server, ingest_provider, monkeypatch):
    delays_s = []
    attempts = Counter()
    monkeypatch.setattr("tenacity.nap.time.sleep", delays_s.append)
    faults = [
        (429, b"slow down", {"Retry-After": 7}),
        make_graph_error(403, 4, "Application request limit reached"),
        (200, b'{"data": [', {"Content-Length": 5000}),
        (502, b"<html>Bad gateway</html>", {}),
    ]

    def get_fault(path):
        attempts[path] += 1
        return faults[attempts[path] - 1] if attempts[path] <= 4 and "moved" not in path else None

    server.inject_fault = get_fault
    report = ingest_provider(provider, retries=4, retry_wait_s=1)
    assert (report.added, report.skipped) == (4, [])
    assert delays_s[:4] == [7, 2, 4, 8]


def test_expired_urls_are_renewed_and_deleted_images_skipped(provider, server, settings, db):
    sources = open_sources([Path(provider)], IngestSettings.load(**settings))
    server.signature += 1
    server.images.pop()
    report = ingest_unblurred(db, *sources)
    assert (report.added, [skip.file for skip in report.skipped]) == (3, [f"{provider}/4"])


@pytest.mark.slow
def test_rerun_after_outage_downloads_only_missing_images(server, ingest_provider, caplog):
    server.images = [ServedImage(id, SEOUL[0], SEOUL[1] + id * 5e-5, CAPTURE_TIME + id) for id in range(30)]
    server.inject_fault = lambda path: "files" in path and int(path.split("/")[2]) >= 10 and (503, b"", {})
    first = ingest_provider("mapillary", retries=5)
    assert first.added + len(first.skipped) == 30
    assert "run the command again" in first.skipped[-1].reason
    assert len(server.list_downloads()) < 10 + 12 * 6  # A host that is down is not tried for every image.
    server.inject_fault = lambda path: None
    server.requests.clear()
    with caplog.at_level(logging.INFO):
        assert ingest_provider("mapillary").photos == 30
    assert len(server.list_downloads()) == 30 - first.added
    assert f"has 30 images in this area. To download: {30 - first.added}, about" in caplog.text


def test_interrupted_download_resumes(server, ingest_provider, monkeypatch):
    original_save_photo = preprocess.save_photo

    def save_or_interrupt(*args, **kwargs):
        if len(server.list_downloads()) > 2:
            raise KeyboardInterrupt
        original_save_photo(*args, **kwargs)

    monkeypatch.setattr(scheduler, "_MAX_BATCH_SIZE", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(preprocess, "save_photo", save_or_interrupt)
        ingest_provider("panoramax")
    server.requests.clear()
    assert ingest_provider("panoramax").added == 4
    assert len(server.list_downloads()) == 2


def test_download_above_size_limit_is_rejected(server, ingest_provider):
    for image in server.images:
        image.is_panorama = True
        image.panoramax = {"original_file:size": 600_000_000}
    with pytest.raises(InputError, match=r"To download: 4, about 2\.4 GB\. .*--max-download 3"):
        ingest_provider("panoramax")
    assert server.list_downloads() == []
    assert ingest_provider("panoramax", max_download_gb=3).added == 4
    assert ingest_provider("panoramax").unchanged == 4


@pytest.mark.slow
def test_token_is_sent_only_to_api(server, settings, run_swm, tmp_path):
    with run_provider_server() as file_host:
        file_host.images = server.images[:3]
        server.file_host_url = file_host.url
        options = "--bbox", settings["bbox"], "--api", server.url, "--db", tmp_path / "db", "--json"
        result = run_swm("ingest", "mapillary", *options)
    assert json.loads(result.stdout)["added"] == 3
    assert {authorization for _, authorization in file_host.requests} == {None}
    secret = TOKEN.rpartition("|")[2]
    stored_bytes = b"".join(path.read_bytes() for path in (tmp_path / "db").rglob("*") if path.is_file())
    assert secret not in result.stdout + result.stderr + str([path for path, _ in server.requests])
    assert secret.encode() not in stored_bytes


@pytest.mark.parametrize("token", ["", "MLY|wrong|secret", "MLY|broken\nsecret"])
def test_invalid_token_is_not_shown_in_error(token, ingest_provider, monkeypatch):
    monkeypatch.setenv("MAPILLARY_TOKEN", token)
    with pytest.raises(InputError, match="MAPILLARY_TOKEN") as error:
        ingest_provider("mapillary")
    assert "secret" not in str(error.value)


def test_mapillary_rotation_and_intrinsics(server, ingest_provider, db):
    """The rotation is from a real response whose compass angle was 128.7."""
    server.images[0].mapillary = {
        "computed_rotation": [0.854717, -1.742829, 1.654207],
        "computed_geometry": {"type": "Point", "coordinates": [126.9781, 37.5666]},
        "camera_parameters": [0.5, 0, 0],
    }
    server.images[1].mapillary = {"camera_parameters": [0.375, 0, 0], "exif_orientation": 6}
    server.images[2].mapillary = {"camera_parameters": [0.5, 0, 0], "camera_type": "fisheye"}
    ingest_provider("mapillary")
    solved, portrait, fisheye, _ = db.photos.list_rows()
    assert (solved.heading, solved.pitch) == pytest.approx((128.7, -3.5), abs=0.1)
    assert abs(solved.roll) < 4
    assert (solved.lat, solved.lon) == (37.5666, 126.9781)
    assert [solved.hfov, portrait.hfov, fisheye.hfov] == pytest.approx([90, 90, 114.6], abs=0.1)


def test_panoramax_crop_tilt_and_rank(server, ingest_provider, db):
    intrinsics = {
        "field_of_view": 360,
        "sensor_array_dimensions": [256, 128],
        "visible_area": [32, 16, 96, 48],
    }
    properties = {"pers:interior_orientation": intrinsics, "pers:pitch": -6.6, "pers:roll": -10.2}
    for image in server.images:
        image.time = CAPTURE_TIME
        image.pixels = make_image(image.id, (128, 64))
        image.panoramax = properties | {"geovisio:rank_in_collection": 12 - image.id}
    ingest_provider("panoramax")
    photos = db.photos.list_rows()
    assert [photo.name for photo in photos] == [f"panoramax/{12 - id}/{id}" for id in (4, 3, 2, 1)]
    assert (photos[0].pitch, photos[0].roll) == (-6.6, -10.2)
    assert compute_mean_error(load_photo(db, photos[0].id)[16:80, 32:160], make_image(4, (128, 64))) < 4
    assert load_mask(db, photos[0].id).sum() == 128 * 64


def test_invalid_records_are_skipped_and_ids_are_not_paths(
    server, ingest_provider, db, tmp_path, monkeypatch
):
    monkeypatch.setattr(http_client, "MAX_RESPONSE_BYTES", 20_000)
    (tmp_path / "private.jpg").write_bytes(server.images[0].encode_jpeg())
    server.images += [ServedImage(id, *SEOUL, pixels=make_image(id, (900, 600))) for id in (5, 6)]
    overrides = [
        {"id": "../../escaped", "sequence": "../..", "creator": {"username": "A\n\x1b[2JB"}},
        {"thumb_2048_url": (tmp_path / "private.jpg").as_uri()},
        {"geometry": None},
        {"thumb_2048_url": f"{server.url}/search?ids=1"},
        {},
        {"width": "wide", "captured_at": [], "geometry": {"coordinates": [0, 0]}},
    ]
    for image, fields in zip(server.images, overrides, strict=True):
        image.mapillary = fields
    reasons = {skip.file[-1]: skip.reason for skip in ingest_provider("mapillary").skipped}
    expected = {"2": "not an https", "3": "incomplete", "4": "not a JPEG", "5": "limit", "6": "position"}
    assert all(message in reasons[id] for id, message in expected.items()), reasons
    assert [photo.author for photo in db.photos.list_rows()] == ["A [2JB"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["db", "private.jpg"]
