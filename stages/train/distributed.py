"""Training on the processes that `accelerate launch` or torchrun starts, with DDP or FSDP."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

import torch
from accelerate import PartialState
from diffusers.models.transformers.transformer_cosmos import CosmosTransformerBlock
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from stages.errors import InputError
from stages.model.tensors import TensorDict, choose_device
from stages.train.objective import Objective
from stages.train.settings import TrainSettings

_TIMEOUT = timedelta(days=7)  # The other processes wait while the main process encodes the data or validates.


def join_process_group(settings: TrainSettings) -> tuple[PartialState, torch.device, slice]:
    """Return the process group, the device of this process, and its shard of every batch."""
    device = choose_device(settings.device)
    processes = PartialState(cpu=device.type == "cpu", timeout=_TIMEOUT)
    shard_size, remainder = divmod(settings.batch, processes.num_processes)
    if remainder:
        raise InputError(
            f"batch = {settings.batch} is not divisible by the {processes.num_processes} processes."
        )
    if processes.use_distributed and device.type != "cpu":
        device = processes.device
    start = shard_size * processes.process_index
    return processes, device, slice(start, start + shard_size)


def distribute_objective(objective: Objective) -> nn.Module:
    """Return the module to call for `objective`, which averages gradients over the processes."""
    processes = PartialState()
    if not processes.use_distributed:
        return objective
    if not objective.settings.shard:
        return nn.parallel.DistributedDataParallel(
            objective, broadcast_buffers=False, find_unused_parameters=objective.has_unused_parameters
        )
    mesh = init_device_mesh(objective.model.device.type, (processes.num_processes,))
    for block in [module for module in objective.modules() if isinstance(module, CosmosTransformerBlock)]:
        fully_shard(block, mesh=mesh)
    return fully_shard(objective, mesh=mesh)  # type: ignore[return-value]


def get_local_shards(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return this process's shard of each of `tensors`."""
    return [tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors]


def gather_tensors(tensors: Mapping[str, Tensor]) -> TensorDict:
    """Assemble each of `tensors` from its shards, on the CPU. Every process must call this."""
    return {
        name: (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).cpu()
        for name, tensor in tensors.items()
    }
