import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from stages import train
from tests.support.training import TINY_SETTINGS, copy_cache

pytestmark = pytest.mark.slow

# Each run is interrupted after two steps and then resumed, which tests resuming with several processes too.
WORKER_SOURCE = """
import json, sys
from pathlib import Path
from stages import train
from stages.store.database import Database
from stages.train.trainer import Trainer

run_step = Trainer._run_step

def run_step_or_interrupt(self, step):
    if step == 2:
        raise KeyboardInterrupt
    return run_step(self, step)

for out, values in json.loads(sys.argv[2]).items():
    for Trainer._run_step in run_step_or_interrupt, run_step:
        try:
            train.run([Database(sys.argv[1])], Path(out), train.TrainSettings.load(**values))
        except KeyboardInterrupt:
            pass
"""


@pytest.fixture(scope="module")
def configs(trained_run):
    common = TINY_SETTINGS | {"steps": 4, "save_every": 2}
    self_forcing = {"history": 1, "length": 1, "ode_steps": 1, "critic_updates": 2, "teacher": {"steps": 2}}
    return {
        "teacher": common | {"decoder": {"steps": 1}},
        "student": common | {"init": str(trained_run.checkpoint), "self_forcing": self_forcing},
    }


@pytest.fixture(scope="module")
def distributed_runs(trained_run, paired_db, configs, tmp_path_factory):
    """A directory with the run NAME-SHARD of each config, trained by two processes."""
    directory = tmp_path_factory.mktemp("distributed")
    runs = {
        str(copy_cache(trained_run, directory / f"{name}-{shard}")): values
        | {"shard": shard, "checkpointing": shard}
        for name, values in configs.items()
        for shard in (False, True)
    }
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    worker = [sys.executable, "-c", WORKER_SOURCE, paired_db.root, json.dumps(runs)]
    subprocess.run([*launcher, *worker], check=True, timeout=600)
    return directory


@pytest.mark.parametrize("name", ["teacher", "student"])
def test_ddp_and_fsdp_match_single_process(name, configs, distributed_runs, trained_run, paired_db, tmp_path):
    expected = train.run(
        [paired_db], copy_cache(trained_run, tmp_path), train.TrainSettings.load(**configs[name])
    )
    expected_weights = load_file(expected.checkpoint)
    for shard in False, True:
        directory = distributed_runs / f"{name}-{shard}"
        last_point = json.loads((directory / "curve.json").read_text())[-1]
        assert {key: last_point[key] for key in expected.scores} == pytest.approx(expected.scores, rel=5e-3)
        # Adam amplifies the rounding error of a near-zero gradient to a full step, so a few weights may
        # differ.
        weights = load_file(directory / "model.safetensors")
        errors = torch.cat(
            [(weights[key] - weight).flatten().abs() for key, weight in expected_weights.items()]
        )
        assert (errors > 3e-4).float().mean() < 0.02
