"""The train stage: train a world model or an interpolator on one or more databases, or distill a model."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from accelerate import PartialState

from stages.errors import InputError
from stages.model.config import ModelFamily
from stages.model.loading.checkpoint import create_model, load_model
from stages.model.loading.prompt_encoders import create_prompt_encoder
from stages.model.loading.registry import CHECKPOINT_FILENAME
from stages.model.video_model import GuidedModel, VideoModel
from stages.scenarios import wordings
from stages.store.database import Database
from stages.store.migrations import find_superseded_pairs
from stages.train.batch_sampler import BatchSampler, TextEmbeddings, WindowedBatchSampler
from stages.train.captions import collect_captions
from stages.train.distributed import join_process_group
from stages.train.example_encoders import (
    ExampleEncoder,
    GuidedExampleEncoder,
    VaeExampleEncoder,
    WindowedVaeExampleEncoder,
)
from stages.train.examples import Example, gather_examples
from stages.train.initialization import load_initial_model
from stages.train.latent_cache import load_example_rows, load_text_embeddings
from stages.train.objective import Objective
from stages.train.run_directory import CACHE_DIRECTORY, lock_run_directory, read_run_identity
from stages.train.self_forcing import (
    DistributionMatching,
    OdeRegression,
    WindowedOdeRegression,
    create_student,
)
from stages.train.settings import TrainSettings
from stages.train.teacher_forcing import DecoderPretraining, GuidedTeacherForcing, TeacherForcing
from stages.train.trainer import Trainer, Validator
from stages.train.validation import split_examples, validate_checkpoint
from stages.utils.hashing import compute_fingerprint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainReport:
    """The result of `run`."""

    checkpoint: Path
    pairs: dict[str, int]  # The number of training pairs from each source.
    parameters: int
    steps: int
    resumed_at: int  # The step at which this call started.
    scores: dict[str, float]  # The mean losses between the last two saves, and the validation PSNR.
    device: str


@dataclass(frozen=True)
class _FamilyComponents:
    """The parts of training that differ between the model families."""

    example_encoder: ExampleEncoder
    sampler_class: type[BatchSampler]
    teacher_forcing_class: type[TeacherForcing]
    ode_regression_class: type[OdeRegression]


_COMPONENTS = {
    ModelFamily.GUIDED: _FamilyComponents(
        GuidedExampleEncoder(), BatchSampler, GuidedTeacherForcing, OdeRegression
    ),
    ModelFamily.VAE: _FamilyComponents(VaeExampleEncoder(), BatchSampler, TeacherForcing, OdeRegression),
    ModelFamily.WINDOWED_VAE: _FamilyComponents(
        WindowedVaeExampleEncoder(), WindowedBatchSampler, TeacherForcing, WindowedOdeRegression
    ),
}


@dataclass(frozen=True)
class _Run:
    """What the phases of one run have in common."""

    directory: Path
    identity: str
    settings: TrainSettings
    sampler: BatchSampler
    validate: Validator

    def prepare_main_objective(self, model: VideoModel, student: VideoModel | None) -> Objective:
        """Finish the preliminary phase, if there is one, and return the objective of the main phase."""
        settings = self.settings
        components = _COMPONENTS[settings.model.family]
        if student and settings.self_forcing:
            if step_count := settings.self_forcing.ode_steps:
                objective = components.ode_regression_class(student, model.network, self.sampler, settings)
                student = self._train_phase(objective, step_count, "ode")
            return DistributionMatching(student, model.network, self.sampler, settings)
        if step_count := settings.decoder.steps:
            assert isinstance(model, GuidedModel)
            model = self._train_phase(
                DecoderPretraining(model, self.sampler, settings), step_count, "decoder"
            )
        return components.teacher_forcing_class(model, self.sampler, settings)

    def _train_phase(self, objective: Objective, step_count: int, name: str) -> VideoModel:
        """Train in the subdirectory `name`, and return the model as it was saved there."""
        directory = self.directory / name
        Trainer.from_directory(objective, step_count, directory, self.validate, self.identity).run()
        PartialState().wait_for_everyone()
        return load_model(str(directory), self.settings.model.task).to(objective.model.device)


def run(databases: Sequence[Database], out: Path, settings: TrainSettings | None = None) -> TrainReport:
    """Train on `databases` into the directory `out`, or resume the run there if it has the same inputs."""
    settings = settings or TrainSettings()
    processes, device, shard = join_process_group(settings)
    initial_model, settings = load_initial_model(settings, device, processes.num_processes)
    student = None
    if initial_model and settings.self_forcing:
        student = create_student(initial_model, settings.self_forcing).to(device)
    components = _COMPONENTS[settings.model.family]
    cache_directory = out / CACHE_DIRECTORY
    with ExitStack() as locks:
        verifiers = {db: locks.enter_context(db.guard_reads(include_objects=False)) for db in databases}
        all_examples = _gather_run_examples(databases, out, settings, initial_model)
        examples, held_out = split_examples(all_examples, settings.validation)
        identity = _compute_identity(settings, all_examples, initial_model)
        with processes.main_process_first():
            if processes.is_main_process:
                locks.enter_context(lock_run_directory(out, identity, settings))
            model = (initial_model or _create_seeded_model(settings)).to(device)
            texts = _embed_prompts(model, examples, settings, cache_directory)
            if not initial_model:
                _store_training_prompts(model, texts)
            rows = load_example_rows(
                model,
                components.example_encoder,
                examples,
                settings,
                cache_directory,
                lambda db: verifiers[db](),
            )
        sources = [example.source for example in examples]
        sampler = components.sampler_class(rows, sources, texts, settings, shard)
        validate = partial(validate_checkpoint, held_out, settings, device)
        objective = _Run(out, identity, settings, sampler, validate).prepare_main_objective(model, student)
        trainer = Trainer.from_directory(objective, settings.steps, out, validate, identity)
        resumed_at = trainer.saved_step
        trainer.run()
    return TrainReport(
        checkpoint=out / CHECKPOINT_FILENAME,
        pairs=dict(Counter(sources)),
        parameters=sum(weight.numel() for weight in (model if student else objective.model).parameters()),
        steps=trainer.saved_step,
        resumed_at=resumed_at,
        scores=trainer.scores,
        device=str(device),
    )


def _gather_run_examples(
    databases: Sequence[Database], directory: Path, settings: TrainSettings, initial_model: VideoModel | None
) -> list[Example]:
    """Return the current examples, unless the run in `directory` started on pairs of an earlier algorithm."""
    if any(map(find_superseded_pairs, databases)) and (identity := read_run_identity(directory)):
        with suppress(InputError):  # The current pairs are tried next, and their error is reported.
            examples = gather_examples(databases, settings, settings.sample_length, use_superseded=True)
            if _compute_identity(settings, examples, initial_model) == identity:
                log.warning(
                    "The run in %s continues on the pairs from swm 0.1 that it started with, which can mix "
                    "parallel streets. For corrected pairs, run swm pair and choose another --out.",
                    directory,
                )
                return examples
    return gather_examples(databases, settings, settings.sample_length)


def _compute_identity(
    settings: TrainSettings, examples: Sequence[Example], initial_model: VideoModel | None
) -> str:
    """Return a fingerprint of everything that determines the weights. Stored runs depend on its inputs."""
    excluded = dict.fromkeys(("device", "save_every", "checkpointing", "shard"), True)
    return compute_fingerprint(
        settings.model_dump(exclude={**excluded, "data": {"workers"}}),
        [example.fingerprint for example in examples],
        initial_model and initial_model.compute_checksum(),
    )


def _create_seeded_model(settings: TrainSettings) -> VideoModel:
    torch.manual_seed(settings.seed)
    return create_model(settings.model, settings.data.scenarios)


def _embed_prompts(
    model: VideoModel, examples: Sequence[Example], settings: TrainSettings, cache_directory: Path
) -> TextEmbeddings:
    paraphrases = wordings("train")
    prompts = [
        ["", *paraphrases[name]] if name == "clear" else paraphrases[name] for name in settings.data.scenarios
    ]
    scenario_prompts = load_text_embeddings(model, prompts, cache_directory)
    token_width = scenario_prompts[0].shape[-1]
    if token_width != settings.model.network.token_width:
        raise InputError(f"{settings.model.text_encoder} needs model.network.text_dim = {token_width}.")
    captions = []
    if settings.captions.share:
        caption_groups = collect_captions(examples, settings.captions, cache_directory)
        captions = load_text_embeddings(model, caption_groups, cache_directory)
    negative_text = create_prompt_encoder(model).encode_negative_prompt() if settings.self_forcing else None
    return TextEmbeddings(scenario_prompts, captions, negative_text)


def _store_training_prompts(model: VideoModel, texts: TextEmbeddings) -> None:
    """Store the tokens of the empty prompt, and the sentence embedding of every prompt, in a new `model`."""
    model.no_prompt = texts.scenario_prompts[0][0].clone().to(model.device)
    model.wordings = torch.cat(texts.scenario_prompts)[:, 0].clone().to(model.device)
