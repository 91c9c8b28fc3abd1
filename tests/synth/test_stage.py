import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from stages.errors import InputError
from stages.store.clips import list_clips, load_clip
from stages.store.database import Database
from stages.store.depths import EXACT, depth_fingerprint, load_depth
from stages.store.pictures import load_photo
from stages.synth import City, SynthSettings, run

SMALL = {"length_m": 24, "panorama_width": 128, "clips": 3, "frames": 5, "clip_width": 48, "clip_height": 32}
SETTINGS = SynthSettings(**SMALL, gps_noise_m=3)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synth")
    run(Database.create(folder / "db"), SETTINGS, folder / "photos")
    return folder


@pytest.fixture
def db(made, tmp_path):
    return Database(shutil.copytree(made / "db", tmp_path / "db"))


def test_stored_poses_and_depth_are_those_of_the_city(db):
    db.require("depth")
    city = City(SETTINGS.seed, SETTINGS.length_m)
    assert {photo.sequence for photo in db.photos.all()} == {"date0", "date1"}
    for photo in db.photos.all():
        pose = db.poses[photo.id]
        assert (pose.method, depth_fingerprint(db, photo.id)) == ("exact", EXACT)
        assert load_photo(db, photo.id).shape == (64, 128, 3)
        truth = city.render(city.frame.camera(pose.geo, 128, 64, pose.hfov), int(photo.sequence[-1]))
        assert np.isclose(load_depth(db, photo.id).distance, truth.distance, rtol=1e-3).mean() > 0.93
    for info in list_clips(db):
        truth = city.render(city.frame.camera(info.poses[-1], 48, 32, info.hfov))
        clip = load_clip(db, info.id)
        assert np.isclose(clip.distance[-1], truth.distance, rtol=1e-3)[~clip.moving[-1]].mean() > 0.99


def test_clips_cover_every_path_within_an_hour_of_a_drive(db):
    clips = list_clips(db)
    assert {info.path for info in clips} == {"vehicle", "pedestrian", "free"}
    for info in clips:
        assert 600 < min(abs(info.time - photo.time) for photo in db.photos.all()) < 3600
        assert "street" in info.caption
        assert load_clip(db, info.id).rgb.shape == (5, 32, 48, 3)


def test_exported_tags_are_noisy_and_the_route_follows_the_photos(db, made):
    frame, poses = City(SETTINGS.seed, 10).frame, {p.name: db.poses[p.id] for p in db.photos.all()}
    rows = list(csv.DictReader((made / "photos/photos.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == set(poses) == {f.name for f in made.glob("photos/*.jpg")}
    true = np.array([frame.to_local(poses[row["file"]].lat, poses[row["file"]].lon) for row in rows])
    tagged = np.array([frame.to_local(float(row["lat"]), float(row["lon"])) for row in rows])
    assert 1.5 < (tagged - true)[:, :2].std() < 4.5
    line = json.loads((made / "photos/route.geojson").read_text())["features"][0]["geometry"]
    route = frame.to_local(*np.array(line["coordinates"]).T[::-1])
    assert np.linalg.norm(route[:, None] - true, axis=2).min(axis=1).max() < 5


def test_a_current_city_is_not_laid_out_again(db, monkeypatch):
    first = run(db, SETTINGS)
    monkeypatch.setattr("stages.synth.stage.City", None)
    assert run(db, SETTINGS) == first


def test_a_rerun_renders_only_what_is_missing(db, made):
    photo, before = db.photos.all()[0], db.record("depth")["content"]
    db.item("depth", photo.id).write_bytes(b"damaged")
    report = run(db, SETTINGS.model_copy(update={"clips": 4}), made / "photos")
    assert (report.rendered, len(list_clips(db))) == (2, 4)
    assert depth_fingerprint(db, photo.id) == EXACT
    assert db.record("depth")["content"] == before


def test_other_photos_and_clips_are_refused_and_kept(db):
    with pytest.raises(InputError, match="holds 3 clips"):
        run(db, SETTINGS.model_copy(update={"frames": 9}))
    db.photos.put([replace(db.photos.all()[0], id="ab12")])
    with pytest.raises(InputError, match="other photos"):
        run(db, SETTINGS)
    assert (len(list_clips(db)), db.state("depth")) == (3, "current")


@pytest.mark.parametrize("name", ["photos.csv", "date0_0000.jpg"])
def test_an_export_overwrites_nothing(db, made, tmp_path, name):
    folder = shutil.copytree(made / "photos", tmp_path / "photos")
    (folder / name).write_text("mine")
    with pytest.raises(InputError, match="empty folder"):
        run(db, SETTINGS, folder)
    assert (folder / name).read_text() == "mine"


def test_the_command(swm, tmp_path):
    config = tmp_path / "small.toml"
    config.write_text("".join(f"{key} = {value}\n" for key, value in SMALL.items()))
    result = swm("synth", "--db", tmp_path / "db", "--config", config, "--dates", 1, "--clips", 1, "--json")
    assert json.loads(result.stdout).items() >= {"panoramas": 4, "clips": 1, "rendered": 5}.items()
    config.write_text("frames = 1000\nclip_width = 1920\n")
    assert "Lower frames" in swm("synth", "--db", tmp_path / "big", "--config", config, code=2).stderr
    assert not (tmp_path / "big").exists()


def test_settings_are_remembered_and_refused_ones_are_not(db):
    expected = db.photos.all()
    with pytest.raises(InputError, match="holds other photos"):
        run(db, SynthSettings(seed=5))
    db.begin("ingest")
    assert run(db, SynthSettings()).rendered == 0
    assert db.photos.all() == expected
