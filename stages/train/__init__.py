"""Train a world model or an interpolator on one or more databases, or distil a trained model."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from stages.errors import InputError
from stages.model.checkpoint import Model, load_model
from stages.model.names import FILE
from stages.model.text import negative_prompts
from stages.scenarios import wordings
from stages.store.database import Database
from stages.store.files import fingerprint
from stages.store.migrations import find_superseded_pairs
from stages.train.batches import Batches, Texts
from stages.train.cache import cached_rows, cached_text
from stages.train.captions import captions
from stages.train.examples import Example, gather
from stages.train.folder import CACHE, claim, get_run_identity
from stages.train.loop import Trainer
from stages.train.objective import DecoderFit, Objective, TeacherForcing
from stages.train.parallel import join
from stages.train.self_forcing import DistributionMatching, OdeRegression, student_of
from stages.train.settings import TrainSettings
from stages.train.start import load_start
from stages.train.validation import split, validate

__all__ = ["TrainReport", "TrainSettings", "run"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainReport:
    checkpoint: Path
    pairs: dict[str, int]  # trained on, by source
    parameters: int
    steps: int
    resumed_at: int
    scores: dict[str, float]  # the losses since the last save but one, and the validation PSNR
    device: str


def run(databases: Sequence[Database], out: Path, settings: TrainSettings | None = None) -> TrainReport:
    """Train into the folder `out`, or go on from where an earlier call with the same input stopped."""
    with ExitStack() as held:
        return _train(databases, out, settings or TrainSettings(), held)


def _train(databases: Sequence[Database], out: Path, settings: TrainSettings, held: ExitStack) -> TrainReport:
    processes, device, part = join(settings)
    start, settings = load_start(settings, device, processes.num_processes)
    plan = settings.self_forcing
    student = student_of(start, plan).to(device) if start and plan else None
    confirm = {db: held.enter_context(db.reading()) for db in databases}
    found = _gather_for_run(databases, out, settings, start)
    examples, aside = split(found, settings.validation)
    identity = _identity(settings, found, start)
    with processes.main_process_first():
        if processes.is_main_process:
            held.enter_context(claim(out, identity, settings))
        model = (start or _new_model(settings)).to(device)
        texts = _texts(model, examples, settings, out / CACHE)
        if not start:
            sentences = torch.cat(texts.wordings)[:, 0]
            model.no_prompt, model.wordings = (
                one.clone().to(device) for one in (texts.wordings[0][0], sentences)
            )
        rows = cached_rows(model, examples, settings, out / CACHE, lambda db: confirm[db]())
    batches = Batches(rows, [one.source for one in examples], texts, settings, part)
    score = partial(validate, aside, settings, device)

    def after(objective: Objective, steps: int, folder: str) -> Model:
        Trainer(objective, steps, out / folder, score, identity).train()
        processes.wait_for_everyone()
        return load_model(str(out / folder), settings.model.task).to(device)

    objective: Objective
    if student and plan:
        if plan.ode_steps:
            student = after(OdeRegression(student, model.network, batches, settings), plan.ode_steps, "ode")
        objective = DistributionMatching(student, model.network, batches, settings)
    else:
        if settings.decoder.steps:
            model = after(DecoderFit(model, batches, settings), settings.decoder.steps, "decoder")
        objective = TeacherForcing(model, batches, settings)
    trainer = Trainer(objective, settings.steps, out, score, identity)
    resumed_at = trainer.step
    trainer.train()
    return TrainReport(
        checkpoint=out / FILE,
        pairs=dict(Counter(one.source for one in examples)),
        parameters=sum(weight.numel() for weight in model.parameters()),
        steps=trainer.step,
        resumed_at=resumed_at,
        scores={name: value for name, value in trainer.curve[-1].items() if name not in ("step", "seconds")},
        device=str(device),
    )


def _gather_for_run(
    databases: Sequence[Database], out: Path, settings: TrainSettings, start: Model | None
) -> list[Example]:
    """Return the current examples, unless the run in `out` started on pairs from an earlier algorithm."""
    if any(map(find_superseded_pairs, databases)) and (identity := get_run_identity(out)):
        with suppress(InputError):  # the current pairs are tried next, and their error is reported
            examples = gather(databases, settings, settings.span, superseded=True)
            if _identity(settings, examples, start) == identity:
                log.warning(
                    "The run in %s continues on the pairs from swm 0.1 that it started with, which can mix "
                    "parallel streets. For corrected pairs, run swm pair and choose another --out.",
                    out,
                )
                return examples
    return gather(databases, settings, settings.span)


def _texts(model: Model, examples: Sequence[Example], settings: TrainSettings, cache: Path) -> Texts:
    known, config = wordings("train"), settings.model
    prompts = [[""] + known[name] if name == "clear" else known[name] for name in settings.data.scenarios]
    embedded = cached_text(model, prompts, cache)
    if (width := embedded[0].shape[-1]) != config.network.token_width:
        raise InputError(f"{config.text_encoder} needs model.network.text_dim = {width}.")
    said = (
        cached_text(model, captions(examples, settings.captions, cache), cache)
        if settings.captions.share
        else []
    )
    avoided = negative_prompts(model) if settings.self_forcing else []
    return Texts(
        embedded, said, cached_text(model, [avoided], cache)[0].to(model.no_prompt) if avoided else None
    )


def _new_model(settings: TrainSettings) -> Model:
    torch.manual_seed(settings.seed)
    return Model(settings.model, settings.data.scenarios)


def _identity(settings: TrainSettings, examples: Sequence[Example], start: Model | None) -> str:
    """A fingerprint of all that shapes the weights."""
    free = dict.fromkeys(("device", "save_every", "checkpointing", "shard"), True)
    shaping = settings.model_dump(exclude={**free, "data": {"workers"}})
    return fingerprint(shaping, [one.key for one in examples], start and start.checksum())
