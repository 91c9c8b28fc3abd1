"""Complete training runs of small models."""

import shutil

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stages import train
from stages.errors import InputError
from stages.model.loading.checkpoint import load_model
from stages.rollout import WorldModel
from stages.rollout.conditioning import ConditionBuilder
from stages.scenarios import Scene, layers, simulate
from stages.store.database import Database
from stages.train.trainer import Trainer
from tests.support.large_models import load_first_clip_path
from tests.support.training import TINY_SETTINGS, copy_cache, make_tiny_settings

pytestmark = pytest.mark.slow


def generate_video(world, db, prompt):
    street, cameras = load_first_clip_path(db, 64, 32)
    return np.stack(list(world.stream(street, cameras, prompt=prompt, fps=10))).astype(float)


def test_teacher_forcing_learns_prompt(trained_run, paired_db):
    world = WorldModel.load(str(trained_run.checkpoint.parent), "cpu")
    day = generate_video(world, paired_db, "")
    night = generate_video(world, paired_db, "at night")
    assert day.shape == (20, 32, 64, 3)
    street, cameras = load_first_clip_path(paired_db, 64, 32)
    guides = ConditionBuilder(street, world.model.config.layout).render_guides(cameras)
    simulated = simulate("night", layers(Scene.from_frames(guides, np.arange(20) / 10, (64, 32))))
    expected = 255 * simulated.permute(0, 2, 3, 1).numpy()
    assert np.abs(night - expected).mean() < 0.6 * np.abs(day - expected).mean()


def test_resumed_run_matches_uninterrupted_run(trained_run, paired_db, tmp_path, monkeypatch):
    settings = make_tiny_settings(steps=6, save_every=2)
    expected = train.run([paired_db], copy_cache(trained_run, tmp_path / "uninterrupted"), settings)
    run_step = Trainer._run_step

    def run_step_or_interrupt(self, step):
        if step == 5:
            raise KeyboardInterrupt
        return run_step(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_run_step", run_step_or_interrupt)
        train.run([paired_db], copy_cache(trained_run, tmp_path / "interrupted"), settings)
    resumed = train.run([paired_db], tmp_path / "interrupted", settings)
    assert resumed.resumed_at == 4
    torch.testing.assert_close(load_file(resumed.checkpoint), load_file(expected.checkpoint), atol=0, rtol=0)


def test_self_forcing_student_matches_teacher_with_own_sampler(trained_run, paired_db, tmp_path):
    self_forcing = {
        "history": 1,
        "length": 1,
        "ode_steps": 60,
        "ode_learning_rate": 2e-3,
        "teacher": {"steps": 2},
        "sampler": {"steps": 2, "fresh_noise": True},
    }
    settings = make_tiny_settings(
        init=str(trained_run.checkpoint), self_forcing=self_forcing, steps=10, learning_rate=1e-4
    )
    report = train.run([paired_db], copy_cache(trained_run, tmp_path), settings)
    assert set(report.scores) == {"critic", "matching"}
    student = WorldModel.load(str(tmp_path), "cpu")
    assert student.model.config.layout.causal
    assert student.model.config.sampler.fresh_noise
    day = generate_video(student, paired_db, "")
    night = generate_video(student, paired_db, "night")
    expected = generate_video(WorldModel.load(settings.init, "cpu"), paired_db, "night")
    assert np.abs(night - expected).mean() < 0.2 * np.abs(day - expected).mean()


def test_clips_without_references_train_as_driving_source(paired_db, tmp_path):
    db = Database.create(tmp_path / "drives")
    shutil.copytree(paired_db.root / "clips", db.root / "clips")
    assert train.run([db], tmp_path / "run", make_tiny_settings(steps=1)).pairs == {"driving": 2}
    with pytest.raises(InputError, match=r"positive weight in \[sources\]"):
        train.run([db], tmp_path / "none", make_tiny_settings(steps=1, sources={"driving": 0}))


def test_validation_writes_videos_and_tensorboard_logs(trained_run, paired_db, tmp_path):
    settings = make_tiny_settings(steps=2, save_every=1, validation=1)
    report = train.run([paired_db] * 2, copy_cache(trained_run, tmp_path), settings)
    assert 10 < report.scores["psnr"] < 40
    assert iio.imread(tmp_path / "validation" / "000002-0.webp", index=0).shape[:2] == (64, 64)
    logs = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in logs.Scalars("flow")] == [1, 2]
    assert logs.Scalars("psnr")[-1].value == pytest.approx(report.scores["psnr"])


def test_interpolator_trains_on_clips_and_is_rejected_as_world_model(paired_db, tmp_path):
    model = TINY_SETTINGS["model"] | {"task": "interpolator"}
    settings = make_tiny_settings(model=model, data={"scenarios": ["clear"]}, steps=3)
    checkpoint = str(train.run([paired_db], tmp_path, settings).checkpoint)
    assert load_model(checkpoint, "interpolator").network.backbone.proj_out.weight.any()
    with pytest.raises(InputError, match="task 'interpolator'"):
        WorldModel.load(checkpoint)
