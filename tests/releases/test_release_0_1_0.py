"""The database and the checkpoint of swm 0.1.0 load completely."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from stages import check, depth, index, pair
from stages.model.loading.checkpoint import LAYER_CHANNEL_COUNT, load_model
from stages.model.transformer import ChunkConditions
from stages.store.clips import list_clips, load_clip
from stages.store.database import Database
from stages.store.depths import load_depth
from stages.store.images import load_photo
from stages.store.pairs import load_pairs

FIXTURE_DIRECTORY = Path(__file__).parent / "0.1.0"


@pytest.fixture
def db(tmp_path):
    return Database(shutil.copytree(FIXTURE_DIRECTORY / "db", tmp_path / "db"))


def make_sine_tensor(*shape):
    return torch.arange(float(torch.Size(shape).numel())).sin().view(shape)


def make_latents(frame_count, channel_count=16):
    return make_sine_tensor(1, frame_count, channel_count, 2, 4)


@torch.no_grad()
def compute_outputs(model):
    """Return the outputs of the transformer and the decoder for a fixed input."""
    conditions = ChunkConditions(
        history=make_latents(1),
        has_history=torch.ones(1, 1),
        warp=make_latents(2),
        warp_mask=make_latents(2, 1),
        guide=make_latents(2),
        fields=make_latents(2, LAYER_CHANNEL_COUNT),
        cameras=make_sine_tensor(1, 8, 14),
        lookahead=make_latents(1),
        lookahead_camera=make_sine_tensor(1, 1, 14),
        lookahead_gap=torch.tensor([5]),
        has_lookahead=torch.ones(1, 1),
        references=make_latents(2),
        reference_cameras=make_sine_tensor(1, 2, 14),
        has_reference=torch.ones(1, 2),
    )
    inputs = model.network.prepare_inputs(conditions)
    latents = model.network(make_latents(1), torch.tensor([0.5]), make_sine_tensor(1, 2, 4), inputs)
    codes, features = model.decoder.decode_latents(latents.expand(-1, 2, -1, -1, -1), conditions.guide)
    layers = make_sine_tensor(4, LAYER_CHANNEL_COUNT, 8)
    gain, offset = model.decoder.mix_layers(layers, codes, features.flatten(2))
    return {"latents": latents.contiguous(), "gain": gain.contiguous(), "offset": offset.contiguous()}


@pytest.mark.slow
def test_database_loads_and_generates_video(run_swm, db, tmp_path):
    states = [db.stages.get_state(stage) for stage in ("ingest", "depth", "index", "pair")]
    assert states == ["current", "current", "stale", "stale"]
    photos = db.photos.list_rows()
    assert len(photos) == len(db.poses) == 6
    for photo in photos:
        assert load_photo(db, photo.id).shape == (64, 128, 3)
        assert load_depth(db, photo.id).usable.any()
    assert [load_clip(db, info.id).rgb.shape for info in list_clips(db)] == [(11, 16, 32, 3)] * 2
    assert len(load_pairs(db)) == 4
    index.run(db)
    start, end = (f"{photo.lat},{photo.lon}" for photo in (photos[0], photos[2]))
    options = "--model", "warp", "--size", "64x32", "--out", tmp_path / "video.mp4", "--json"
    report = json.loads(run_swm("generate", "--db", db.root, "--from", start, "--to", end, *options).stdout)
    assert report["length_m"] == pytest.approx(12, abs=2.5)


def test_rerun_rewrites_only_index_and_pairs(db):
    paths = [path for pattern in ("photos/*/*", "depth/*/*", "clips/*/*") for path in db.root.glob(pattern)]
    expected_mtimes = [path.stat().st_mtime_ns for path in paths]
    expected_poses = db.poses.list_rows()
    old_pairs = (db.root / "pairs.jsonl").read_bytes()
    assert check.run(db).damaged == []
    assert depth.run(db, depth.DepthSettings()).redone == 0
    index.run(db)
    pair.run(db, pair.PairSettings())
    assert db.stages.get_state("pair") == "current"
    assert (db.root / "pairs.v1.jsonl").read_bytes() == old_pairs
    assert [path.stat().st_mtime_ns for path in paths] == expected_mtimes
    assert db.poses.list_rows() == expected_poses


def test_checkpoint_reproduces_stored_outputs():
    outputs = compute_outputs(load_model(str(FIXTURE_DIRECTORY / "model.safetensors")))
    expected = load_file(FIXTURE_DIRECTORY / "response.safetensors")
    torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=0)
