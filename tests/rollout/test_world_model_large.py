"""Large models, with tiny random weights and a fake guardrail."""

import json
import os
import sys

import cv2
import imageio.v3 as iio
import numpy as np
import pytest
from typer.testing import CliRunner

from stages import generate
from stages.errors import InputError
from stages.grounding import Street
from stages.model.config import RELEASED_MODEL_ID
from stages.model.loading import released
from stages.rollout import WorldModel
from stages.rollout.conditioning import ConditionBuilder
from swm_cli.app import app
from tests.support.large_models import FakeSafetyChecker, requires_cuda
from tests.support.traffic_town import create_traffic_town

pytestmark = pytest.mark.slow

REAL_MODEL = os.environ.get("SWM_TEST_MODEL")


def test_generate_command_writes_guarded_frames_that_depend_on_prompt(release_directory, city_db, tmp_path):
    def generate_frames(prompt):
        arguments = [
            "generate",
            "--db",
            city_db.root,
            "--route",
            city_db.root.parent / "photos" / "route.geojson",
        ]
        arguments += [
            "--model",
            release_directory / "short.toml",
            "--size",
            "50x26",
            "--fps",
            2,
            "--device",
            "cpu",
        ]
        arguments += ["--prompt", prompt, "--out", f"{tmp_path / prompt}/", "--json"]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert "Built on NVIDIA Cosmos" in result.stderr
        assert "non-commercial" in result.stderr
        frames = np.stack([iio.imread(path) for path in sorted((tmp_path / prompt).glob("*.png"))])
        assert frames.shape == (json.loads(result.stdout)["frames"], 26, 50, 3)
        return frames

    fog_frames = generate_frames("fog")
    assert len(fog_frames) > 9
    assert (fog_frames[:, 0, 0] == (1, 2, 3)).all()
    assert not np.array_equal(fog_frames, generate_frames("snow"))
    with pytest.raises(InputError, match="guardrail rejects the prompt"):
        generate_frames("forbidden")
    assert not (tmp_path / "forbidden").exists()


def test_guardrail_filters_every_pixel_of_panels(release_directory, city_db, tmp_path, monkeypatch):
    monkeypatch.setattr(FakeSafetyChecker, "check_video_safety", lambda _, frames: np.full_like(frames, 7))
    settings = generate.GenerateSettings(
        model=str(release_directory / "short.toml"), size=(50, 26), fps=1, device="cpu", panels=True
    )
    generate.run(city_db, city_db.root.parent / "photos" / "route.geojson", settings, tmp_path)
    frames = np.stack([iio.imread(path) for path in tmp_path.glob("*.png")])
    assert frames.shape[2] == 100
    assert (frames == 7).all()


def test_large_model_receives_photos_with_their_objects(release_directory, tmp_path):
    town = create_traffic_town(tmp_path / "db")
    card = str(release_directory / "short.toml")
    world = WorldModel.load(card, "cpu")
    cameras = [town.make_camera(0, north) for north in (5, 7)]

    def generate_frames(traffic):
        return list(world.stream(Street(town.db, town.frame, traffic=traffic), cameras, fps=10))

    assert not world.uses_objects
    assert np.array_equal(generate_frames("recorded"), generate_frames(None))
    with pytest.raises(InputError, match="--traffic parked requires --model warp or mini"):
        generate_frames("parked")
    settings = generate.GenerateSettings(model=card, traffic="none")
    with pytest.raises(InputError, match="--traffic none requires --model warp or mini"):
        generate.run(town.db, tmp_path / "route.geojson", settings, dry_run=True)


def test_no_frame_is_produced_if_guardrail_rejects_or_is_missing(release_directory, drive, monkeypatch):
    street, cameras = drive
    card = str(release_directory / "short.toml")
    monkeypatch.setattr(FakeSafetyChecker, "check_video_safety", lambda *_: None)
    with pytest.raises(InputError, match="rejects the generated frames"):
        next(WorldModel.load(card, "cpu").stream(street, cameras[:2], fps=10))
    monkeypatch.setitem(sys.modules, "cosmos_guardrail", None)
    with pytest.raises(InputError, match=r"pip install .*\[large\]"):
        WorldModel.load(card, "cpu")


def test_cpu_is_rejected_before_any_download(monkeypatch):
    monkeypatch.setattr(released, "hf_hub_download", None)
    with pytest.raises(InputError, match=r"2\.1 billion parameters and needs a CUDA GPU, about \d+ GB"):
        WorldModel.load(RELEASED_MODEL_ID, "cpu")


@pytest.mark.parametrize("layout", ["", "windows = false\ncausal = true\n"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_bf16_and_compiled_blocks_match_float32(release_directory, drive, layout, device):
    street, cameras = drive
    card = release_directory / "fast.toml"
    card.write_text(
        (release_directory / "short.toml").read_text().replace("[layout]\n", f"[layout]\n{layout}")
    )
    reference = WorldModel.load(str(card), "cpu")
    optimized = WorldModel.load(str(card), device)
    if device == "cpu":
        optimized.model.network.bfloat16()
        optimized.model.network.backbone.transformer_blocks[0].compile(backend="eager", fullgraph=True)
    videos = (list(world.stream(street, cameras[:6], fps=10, guidance=0)) for world in (reference, optimized))
    assert cv2.PSNR(*map(np.vstack, videos)) > 30


@requires_cuda
@pytest.mark.skipif(not REAL_MODEL, reason="set SWM_TEST_MODEL to the released checkpoint or its model card")
def test_real_weights_follow_street_geometry(drive):
    street, cameras = drive
    world = WorldModel.load(REAL_MODEL, "cuda")
    cameras = [camera.resize(320, 176) for camera in cameras]
    video = np.vstack(list(world.stream(street, cameras, fps=10)))
    guides = [
        frame.rgb for frame in ConditionBuilder(street, world.model.config.layout).render_guides(cameras)
    ]
    static_psnr = cv2.PSNR(video, np.vstack(guides[:1] * len(guides)))
    assert cv2.PSNR(video, np.vstack(guides)) > max(15, static_psnr)
