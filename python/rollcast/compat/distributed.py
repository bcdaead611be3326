"""checkpoint-engine's `distributed`. It is torch's, and only scripts use it: updates do not."""

from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store  # Typed only under this name.
from torch.distributed import (
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    destroy_process_group,
    is_initialized,
    new_group,
)

from rollcast.errors import InvalidInputError

__all__ = [
    "DistributedProcessGroup",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "destroy_process_group",
    "init_process_group",
    "is_initialized",
    "new_group",
    "use_backend",
]

DistributedProcessGroup = dist.ProcessGroup


def use_backend(backend: str | None) -> None:
    """Takes checkpoint-engine's choices, none of which changes how Rollcast moves weights."""
    if backend not in (None, "", "vllm_nccl", "vllm_hccl"):
        raise InvalidInputError(f"unknown backend {backend!r}; expected vllm_nccl or vllm_hccl")


def init_process_group(rank: int, world_size: int, store: Store, **options: Any) -> None:
    options.setdefault("backend", "gloo")
    dist.init_process_group(rank=rank, world_size=world_size, store=store, **options)
