"""A harness that runs each stage once on a tiny street, and restores the directory before or after it."""

import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.support.artifacts import read_artifacts

CONFIGS = {
    "synth.toml": """
        length_m = 14
        spacing_m = 6
        panorama_width = 128
        clips = 2
        frames = 12
        clip_width = 64
        clip_height = 32""",
    "street.toml": """
        seed = 2
        length_m = 12
        dates = 1
        spacing_m = 4
        panorama_width = 512
        gps_noise_m = 0.3
        clips = 0""",
    "depth.toml": """
        solver.features = 400
        stereo = { panorama_pixels = 8192, neighbours = 2 }""",
    "interpolate.toml": """
        method = "render"
        size = "64x32"
        step_m = 1.5
        frames = 6""",
    "train.toml": """
        steps = 4
        save_every = 2
        batch = 1
        validation = 1
        decoder_pixels = 16
        device = "cpu"
        decoder.steps = 1
        data = { scenarios = ["clear"], pixels = 16 }
        model.layout = { width = 64, height = 32, length = 1, history = 1 }
        model.network = { heads = 1, head_dim = 24, layers = 1, camera_width = 8, text_width = 16 }
        model.decoder = { width = 8, depth = 1, experts = 2 }""",
}
_GENERATE = "generate --db city --route exported/route.geojson --model warp --size 64x32 --fps 2"


class Step(NamedTuple):
    command: str
    predecessor: str | None


# The database `city` is synthetic, with exact poses. The database `db` is ingested from `photos`.
STEPS = {
    "synth": Step("synth --db city --config synth.toml --photos exported", None),
    "index": Step("index --db city", "synth"),
    "interpolate": Step("interpolate --db city --config interpolate.toml", "index"),
    "pair": Step("pair --db city --targets 2", "index"),
    "train": Step("train --db city --config train.toml --out run", "pair"),
    "generate": Step(f"{_GENERATE} --out video.mp4 --overwrite", "index"),
    "generate_frames": Step(f"{_GENERATE} --out frames/ --overwrite", "index"),
    "export_photos": Step("synth --db truth --config street.toml --photos photos", None),
    "ingest": Step("ingest photos --db db", "export_photos"),
    "depth": Step("depth --db db --config depth.toml", "ingest"),
    "index_db": Step("index --db db", "depth"),
    "evaluate": Step("evaluate --db db --holdout 2 --size 64x32", "index_db"),
}


@dataclass(frozen=True)
class CommandResult:
    exit_code: int  # It is negative if a signal killed the process.
    output: str  # Both stdout and stderr.
    fault_point_count: int


@dataclass(frozen=True)
class Baseline:
    """The result of an uninterrupted run of a step."""

    directory: Path
    artifacts: dict
    fault_point_count: int


class FaultHarness:
    """Every command runs in `directory`, because records contain absolute paths.

    There are two fork servers, because a process that has imported torch takes much longer to fork.
    """

    def __init__(self, root, server, torch_server):
        self.root = root
        self.directory = root / "work"
        self._server = server
        self._torch_server = torch_server
        self._baselines = {}

    def run_command(self, command, fault=None, fault_point=0, max_file_bytes=0, is_warmup=False):
        """Run `swm COMMAND`, and inject `fault` at `fault_point`, which counts from 1."""
        needs_torch = command.startswith("train") or "--model run" in command
        server = self._torch_server if needs_torch else self._server
        request = {
            "arguments": shlex.split(command),
            "directory": str(self.directory),
            "fault": fault,
            "fault_point": fault_point,
            "max_file_bytes": max_file_bytes,
            "is_warmup": is_warmup,
        }
        print(json.dumps(request), file=server.stdin, flush=True)
        result = CommandResult(**json.loads(server.stdout.readline()))
        assert "Traceback" not in result.output, f"{command}, {fault} at {fault_point}: {result.output}"
        return result

    def run_successfully(self, command, **options):
        result = self.run_command(command, **options)
        assert result.exit_code == 0, f"{command}: {result.output}"
        return result

    def restore_after(self, step):
        """Reset `directory` to its state after `step`, or to the configuration files if `step` is None."""
        source = step and self.get_baseline(step).directory
        shutil.rmtree(self.directory, ignore_errors=True)
        if source:
            shutil.copytree(source, self.directory)
            return
        self.directory.mkdir()
        for name, text in CONFIGS.items():
            (self.directory / name).write_text(text)

    def restore_before(self, step):
        self.restore_after(STEPS[step].predecessor)

    def get_baseline(self, step):
        """Return the uninterrupted run of `step`. The first call runs it, which overwrites `directory`."""
        if step not in self._baselines:
            self._baselines[step] = self._create_baseline(step)
        return self._baselines[step]

    def _create_baseline(self, step):
        self.restore_before(step)
        self.run_successfully(STEPS[step].command, is_warmup=True)
        self.restore_before(step)
        result = self.run_successfully(STEPS[step].command)
        if step == "export_photos":
            shutil.rmtree(self.directory / "truth")
            valid_mask = np.arange(64)[:, None].repeat(128, 1) < 58
            Image.fromarray(valid_mask).save(self.directory / "photos/mask.png")
        directory = shutil.copytree(self.directory, self.root / step)
        return Baseline(directory, read_artifacts(directory), result.fault_point_count)
