"""The optimizer loop, on one or many processes. An interrupted run resumes to the same weights."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, reduce
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.utils.tensorboard.summary import scalar

from stages.errors import InputError
from stages.model.loading.checkpoint import save_model
from stages.model.loading.registry import CHECKPOINT_FILENAME
from stages.model.tensors import TensorDict
from stages.model.transformer import DiffusionTransformer
from stages.train.distributed import distribute_objective, gather_tensors, get_local_shards
from stages.train.lora import merge_adapters
from stages.train.objective import Objective
from stages.train.run_directory import load_state, save_state
from stages.utils.filesystem import atomic_write
from stages.utils.progress import track_progress
from stages.utils.serialization import read_json, write_json

log = logging.getLogger(__name__)

Validator = Callable[[Path, int], dict[str, float]]
"""Returns the scores of the checkpoint at a path, which was saved at a step."""

_CURVE_FILENAME = "curve.json"
_STATE_DICT_OPTIONS = StateDictOptions(full_state_dict=True, ignore_frozen_params=True, strict=False)


class Trainer:
    """Minimizes `objective` for `step_count` steps, and saves to `directory` as the run with `identity`.

    Create one with `from_directory`.
    """

    def __init__(
        self, objective: Objective, step_count: int, directory: Path, validate: Validator, identity: str
    ) -> None:
        self._objective = objective
        self._settings = objective.settings
        self._step_count = step_count
        self._directory = directory
        self._validate = validate
        self._identity = identity
        self._processes = PartialState()
        self._curve: list[dict[str, float]] = []  # For each save: the step, the mean losses and the scores.
        for module in objective.modules():
            if isinstance(module, DiffusionTransformer):
                module.gradient_checkpointing = self._settings.checkpointing
        self._distributed_objective = distribute_objective(objective)
        self._ema_weights = {
            name: weight.detach().clone()
            for name, weight in objective.model.named_parameters()
            if weight.requires_grad
        }
        parameter_groups = [
            {"params": _list_trainable_parameters(module), "peak": learning_rate}
            for module, learning_rate in objective.get_parameter_groups()
        ]
        self._optimizer = torch.optim.AdamW(
            parameter_groups, betas=objective.adam_betas, weight_decay=self._settings.weight_decay, fused=True
        )

    @classmethod
    def from_directory(
        cls, objective: Objective, step_count: int, directory: Path, validate: Validator, identity: str
    ) -> Self:
        """Create a trainer that resumes from the state in `directory`, if there is one."""
        state = load_state(directory)
        if state:  # The constructor initializes the moving average from the model.
            objective.model.load_state_dict(state["average"])
        trainer = cls(objective, step_count, directory, validate, identity)
        if state:
            trainer._restore_state(state)
        return trainer

    @property
    def saved_step(self) -> int:
        """The number of steps that were complete at the last save."""
        return int(self._curve[-1]["step"]) if self._curve else 0

    @property
    def scores(self) -> dict[str, float]:
        """The mean losses between the last two saves, and the validation scores of the last."""
        return {name: value for name, value in self._curve[-1].items() if name not in ("step", "seconds")}

    def run(self) -> None:
        """Run the remaining steps, and save every `save_every` steps and at the end."""
        recent_losses = defaultdict(list)
        start_time = time.perf_counter()
        for step in track_progress(range(self.saved_step, self._step_count), "Training"):
            for name, loss in self._run_step(step).items():
                recent_losses[name].append(loss.detach())
            finished_count = step + 1
            if finished_count % self._settings.save_every == 0 or finished_count == self._step_count:
                losses = {
                    name: reduce(torch.stack(values).mean(), "mean").item()
                    for name, values in recent_losses.items()
                }
                if not math.isfinite(sum(losses.values())):
                    raise InputError(f"The loss is not finite by step {finished_count}; lower learning_rate.")
                self._save_checkpoint(finished_count, losses, time.perf_counter() - start_time)
                recent_losses.clear()
                start_time = time.perf_counter()

    def _run_step(self, step: int) -> TensorDict:
        settings = self._settings
        torch.manual_seed((settings.seed * 1_000_003 + step) % 2**32)
        total_loss, losses = self._distributed_objective(step)
        self._optimizer.zero_grad()
        total_loss.backward()
        warmup_factor = (step + 1) / (settings.warmup + 1)
        decay_factor = (1 + math.cos(math.pi * step / self._step_count)) / 2
        for group in self._optimizer.param_groups:
            nn.utils.clip_grad_norm_(group["params"], settings.clip)
            group["lr"] = group["peak"] * min(warmup_factor, decay_factor)
        self._optimizer.step()
        self._update_ema(max(1 - settings.ema, 1 / (step + 1)))
        return losses

    @torch.no_grad()
    def _update_ema(self, rate: float) -> None:
        weights = get_local_shards(_list_trainable_parameters(self._objective.model))
        for average, weight in zip(get_local_shards(self._ema_weights.values()), weights, strict=True):
            average.lerp_(weight, rate)

    def _save_checkpoint(self, step: int, losses: dict[str, float], seconds: float) -> None:
        ema_state = gather_tensors(self._objective.model.state_dict() | self._ema_weights)
        weights, optimizer_state = get_state_dict(
            self._objective, self._optimizer, options=_STATE_DICT_OPTIONS
        )
        if self._processes.is_main_process:
            self._curve.append({"step": step, **losses, "seconds": seconds})
            state = {
                "step": step,
                "curve": self._curve,
                "identity": self._identity,
                "weights": weights,
                "optimiser": optimizer_state,
                "average": ema_state,
            }
            save_state(self._directory, state)
            self._export_model(ema_state)
            self._validate_checkpoint()
        (self._curve,) = broadcast_object_list([self._curve])

    def _restore_state(self, state: dict[str, Any]) -> None:
        set_state_dict(
            self._objective,
            self._optimizer,
            model_state_dict=state["weights"],
            optim_state_dict=state["optimiser"],
            options=_STATE_DICT_OPTIONS,
        )
        if self._processes.is_main_process:
            self._restore_outputs(state)
        (self._curve,) = broadcast_object_list([self._curve])

    def _restore_outputs(self, state: dict[str, Any]) -> None:
        """Derive the other files from `state`, in case the last save was interrupted or they are corrupt."""
        self._export_model(state["average"])
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            points = read_json(self._directory / _CURVE_FILENAME)
            self._curve = [point for point in points if point["step"] <= state["step"]]
        if self.saved_step != state["step"]:
            self._curve = state.get("curve", [{"step": state["step"], "seconds": 0.0}])
            self._validate_checkpoint()

    def _export_model(self, ema_state: TensorDict) -> None:
        save_model(self._objective.model, self._directory / CHECKPOINT_FILENAME, merge_adapters(ema_state))

    def _validate_checkpoint(self) -> None:
        """Score and log the last save. The curve is written last, so it marks the save as complete."""
        step = self.saved_step
        self._curve[-1] |= self._validate(self._directory / CHECKPOINT_FILENAME, step)
        summary = ", ".join(f"{name} {value:.4f}" for name, value in self.scores.items())
        log.info("Step %d of %d: %s", step, self._step_count, summary)
        _write_tensorboard_events(self._directory / "tensorboard", step, self.scores)
        write_json(self._directory / _CURVE_FILENAME, self._curve)


def _list_trainable_parameters(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _write_tensorboard_events(directory: Path, step: int, scores: dict[str, float]) -> None:
    """SummaryWriter is unsuitable: it writes in place, on a thread that a full disk would terminate."""
    with atomic_write(directory / f"events.out.tfevents.{step:010}") as path, path.open("wb") as file:
        for name, value in scores.items():
            event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
            RecordWriter(file).write(event.SerializeToString())
