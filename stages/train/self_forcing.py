"""Self-forcing: the distillation of a teacher-forced model into a causal student with few sampling steps.

ODE regression initializes the student. Distribution matching (DMD) then trains it on its own rollouts.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn

from stages.errors import InputError
from stages.model.attention import KeyValueCache
from stages.model.flow_matching import (
    Denoiser,
    add_noise,
    apply_guidance,
    compute_sigmas,
    iter_trajectory,
    pin_latents,
    shift_sigma,
)
from stages.model.tensors import TensorDict
from stages.model.transformer import ChunkConditions, DiffusionTransformer, PreparedInputs
from stages.model.video_model import VideoModel
from stages.train.batch_sampler import Batch, BatchSampler
from stages.train.lora import inject_adapters
from stages.train.objective import Objective, compute_flow_loss
from stages.train.settings import SelfForcingSettings, TrainSettings

_MATCHING_SIGMA_RANGE = 0.02, 0.98


def create_student(teacher: VideoModel, settings: SelfForcingSettings) -> VideoModel:
    """Return a copy of `teacher` with the causal layout and the sampler of `settings`."""
    layout = teacher.config.layout
    if layout.causal:
        raise InputError("The model in init is already distilled. Set init to its teacher.")
    if settings.length > layout.conditioned_length or settings.references > layout.references:
        raise InputError(
            f"self_forcing.length and self_forcing.references can be at most the teacher's, which are "
            f"{layout.conditioned_length} and {layout.references}."
        )
    if settings.chunks * settings.length < layout.conditioned_length:
        raise InputError(
            f"self_forcing.chunks must cover the teacher's {layout.conditioned_length} latent frames."
        )
    sizes = settings.model_dump(include={"history", "length", "references"})
    student_layout = layout.model_copy(update=sizes | {"causal": True, "windows": False})
    student = deepcopy(teacher)
    student.network.layout = student_layout
    student.config = teacher.config.model_copy(update={"layout": student_layout, "sampler": settings.sampler})
    return student


class Distillation(Objective[VideoModel]):
    """Trains only the transformer of the student `model`, against a frozen copy of `teacher`."""

    def __init__(
        self, model: VideoModel, teacher: DiffusionTransformer, sampler: BatchSampler, settings: TrainSettings
    ) -> None:
        super().__init__(model, sampler, settings)
        assert settings.self_forcing
        for module in model.children():
            if module is not model.network:
                module.requires_grad_(False)
        inject_adapters(model.network, settings)
        self.self_forcing = settings.self_forcing
        self.teacher = deepcopy(teacher).requires_grad_(False)

    def _prepare_student(
        self, batch: Batch, offset: int, cache: KeyValueCache | None
    ) -> tuple[Denoiser, PreparedInputs]:
        """Return the student's denoiser for the chunk at `offset` in its own video."""
        student = self.model.network
        layout = student.layout
        conditions = self.sampler.sample_conditions(batch, layout, offset)
        clean, is_fixed = self.sampler.get_targets(batch, layout, offset)
        has_history = torch.arange(offset - layout.history, offset, device=clean.device) >= 0
        conditions = replace(conditions, has_history=has_history.float().expand(len(clean), -1))
        prepared = student.prepare_inputs(conditions, cache)
        return pin_latents(partial(student, prepared=prepared), is_fixed, clean), prepared


class OdeRegression(Distillation):
    """The student learns to predict the end of the teacher's sampling trajectory from a point on it."""

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        return [(self.model, self.self_forcing.ode_learning_rate)]

    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        batch = self.sampler.sample_batch(self.settings.sample_length)
        with self._use_autocast():
            loss = self._compute_loss(batch)
        return loss, {"ode": loss}

    def _compute_loss(self, batch: Batch) -> Tensor:
        """Both continue a ground-truth chunk: the teacher from latents, the student from its KV cache."""
        sampler = self.sampler
        student = self.model.network
        length = self.self_forcing.length
        teacher_conditions = sampler.sample_conditions(batch, self.teacher.layout, length)
        conditions = sampler.sample_conditions(batch, student.layout, length)
        has_history = teacher_conditions.has_history[:, -1:].expand_as(conditions.has_history)
        with torch.no_grad():
            trajectory = self._sample_trajectory(teacher_conditions, batch.text)
            previous_inputs = student.prepare_inputs(sampler.sample_conditions(batch, student.layout))
            previous_latents, _ = sampler.get_targets(batch, student.layout)
            cache = student.update_cache(previous_latents, batch.text, previous_inputs)
        prepared = student.prepare_inputs(replace(conditions, has_history=has_history), cache)
        return self._compute_endpoint_error(
            partial(student, prepared=prepared), trajectory[:, :, :length], batch.text
        )

    @torch.no_grad()
    def _sample_trajectory(self, conditions: ChunkConditions, text: Tensor) -> Tensor:
        """Return the teacher's latents (B, steps + 1, L, 16, h, w), from noise to clean."""
        denoiser = partial(self.teacher, prepared=self.teacher.prepare_inputs(conditions))
        draw_noise = partial(self.sampler.draw_noise, conditions.target_warp)
        states = iter_trajectory(
            denoiser, draw_noise, text, self.self_forcing.teacher, self.sampler.negative_text
        )
        return torch.stack(list(states), 1)

    def _compute_endpoint_error(self, denoiser: Denoiser, trajectory: Tensor, text: Tensor) -> Tensor:
        """Denoise from the point of `trajectory` nearest to a random sigma of the student's sampler."""
        teacher_sigmas = trajectory.new_tensor(compute_sigmas(self.self_forcing.teacher))
        student_sigmas = trajectory.new_tensor(compute_sigmas(self.self_forcing.sampler))
        sigmas = student_sigmas[self.sampler.draw_integers(len(student_sigmas)), None]
        steps = (teacher_sigmas - sigmas).abs().argmin(1)
        predicted = denoiser(trajectory[torch.arange(len(trajectory)), steps], teacher_sigmas[steps], text)
        return (predicted - trajectory[:, -1]).square().mean()


class WindowedOdeRegression(OdeRegression):
    """A windowed teacher can only start a video, so the student follows its first window chunk by chunk."""

    def _compute_loss(self, batch: Batch) -> Tensor:
        conditions = self.sampler.sample_conditions(batch, self.teacher.layout.first_window, 1)
        trajectory = self._sample_trajectory(conditions, batch.text)
        first_frame = conditions.history[:, None].expand(-1, trajectory.shape[1], -1, -1, -1, -1)
        trajectory = torch.cat([first_frame, trajectory], 2)
        length = self.self_forcing.length
        losses = []
        cache = None
        for offset in range(0, trajectory.shape[2] - length + 1, length):
            denoiser, prepared = self._prepare_student(batch, offset, cache)
            chunk_trajectory = trajectory[:, :, offset : offset + length]
            losses.append(self._compute_endpoint_error(denoiser, chunk_trajectory, batch.text))
            with torch.no_grad():
                cache = self.model.network.update_cache(chunk_trajectory[:, -1], batch.text, prepared)
        return torch.stack(losses).mean()


class DistributionMatching(Distillation):
    """Moves the student's rollouts along the teacher's score minus that of a critic trained on them."""

    adam_betas = 0.0, 0.999
    has_unused_parameters = True

    def __init__(
        self, model: VideoModel, teacher: DiffusionTransformer, sampler: BatchSampler, settings: TrainSettings
    ) -> None:
        super().__init__(model, teacher, sampler, settings)
        self.critic = inject_adapters(deepcopy(teacher), settings)

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        learning_rate = self.settings.learning_rate
        return [(self.model, learning_rate), (self.critic, learning_rate * self.self_forcing.critic_rate)]

    def forward(self, step: int) -> tuple[Tensor, TensorDict]:
        batch = self.sampler.sample_batch(self.settings.sample_length)
        layout, offset = self.sampler.sample_layout()
        updates_student = step % self.self_forcing.critic_updates == 0
        with self._use_autocast():
            with torch.set_grad_enabled(updates_student):
                video = torch.cat(list(self._iter_rollout(batch)), 1)
            # The teacher scores a chunk of its own length, with the student's frames as the history.
            offset = offset or int(torch.randint(video.shape[1] - layout.length + 1, ()))
            history_indices = torch.arange(offset - layout.history, offset, device=video.device)
            conditions = replace(
                self.sampler.sample_conditions(batch, layout, offset),
                history=video.detach()[:, history_indices.clamp(min=0)],
                has_history=(history_indices >= 0).float().expand(len(video), -1),
            )
            generated = video[:, offset : offset + layout.length]
            losses = {"critic": self._compute_critic_loss(generated.detach(), batch.text, conditions)}
            if updates_student:
                losses["matching"] = self._compute_matching_loss(generated, batch.text, conditions)
        return torch.stack(list(losses.values())).sum(), losses

    def _iter_rollout(self, batch: Batch) -> Iterator[Tensor]:
        """Yield chunks as in generation, but stop at a random step, which alone has gradients."""
        student = self.model.network
        config = self.self_forcing.sampler
        chunk_length = student.layout.length
        last_step = int(torch.randint(config.steps, ()))
        last_sigma = compute_sigmas(config)[last_step]
        cache = None
        for offset in range(0, self.self_forcing.chunks * chunk_length, chunk_length):
            denoiser, prepared = self._prepare_student(batch, offset, cache)
            draw_noise = partial(self.sampler.draw_noise, prepared.conditions.target_warp)
            with torch.no_grad():
                noisy = next(
                    islice(iter_trajectory(denoiser, draw_noise, batch.text, config), last_step, None)
                )
            clean = denoiser(noisy, noisy.new_full((len(noisy),), last_sigma), batch.text)
            yield clean
            with torch.no_grad():
                cache = student.update_cache(clean, batch.text, prepared)

    def _compute_critic_loss(self, generated: Tensor, text: Tensor, conditions: ChunkConditions) -> Tensor:
        noisy, sigma = self._add_random_noise(generated)
        predicted = self.critic(noisy, sigma, text, self.critic.prepare_inputs(conditions))
        return compute_flow_loss(predicted, generated, sigma, self.critic.config.prediction)

    def _compute_matching_loss(self, generated: Tensor, text: Tensor, conditions: ChunkConditions) -> Tensor:
        with torch.no_grad():
            noisy, sigma = self._add_random_noise(generated)
            teacher = partial(self.teacher, prepared=self.teacher.prepare_inputs(conditions))
            guided_teacher = apply_guidance(
                teacher, self.self_forcing.teacher.guidance, self.sampler.negative_text
            )
            real = guided_teacher(noisy, sigma, text)
            fake = self.critic(noisy, sigma, text, self.critic.prepare_inputs(conditions))
            scale = (generated - real).abs().mean((1, 2, 3, 4), keepdim=True).clamp(min=1e-6)
            target = generated - (fake - real) / scale
        return (generated - target).square().mean() / 2

    def _add_random_noise(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        sigma = shift_sigma(self.sampler.draw_uniform(), self.self_forcing.teacher.shift)
        sigma = sigma.clamp(*_MATCHING_SIGMA_RANGE)
        return add_noise(latents, self.sampler.draw_noise(latents), sigma), sigma
