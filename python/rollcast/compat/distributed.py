"""checkpoint-engine's `distributed`. It is torch's, and only scripts use it: updates do not."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, Store, TCPStore  # Typed only under this name.
from torch.distributed import (
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    destroy_process_group,
    is_initialized,
    new_group,
)

from rollcast import _core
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
_INTERFACE = "GLOO_SOCKET_IFNAME"


def use_backend(backend: str | None) -> None:
    """Takes checkpoint-engine's choices, none of which changes how Rollcast moves weights."""
    if backend not in (None, "", "vllm_nccl", "vllm_hccl"):
        raise InvalidInputError(f"unknown backend {backend!r}; expected vllm_nccl or vllm_hccl")


def init_process_group(rank: int, world_size: int, store: Store, **options: Any) -> None:
    options.setdefault("backend", "gloo")
    dist.init_process_group(rank=rank, world_size=world_size, store=store, **options)


def _store_for(job: _core.Job, server: _core.Server, timeout: timedelta) -> Store:
    """On a free port of the job's own interface. Left to itself, torch would listen on all."""
    if job.world_size == 1:
        return HashStore()
    if job.rank > 0:
        host, _, port = server.all_gather("", timeout.total_seconds())[0].rpartition(":")
        return TCPStore(host, int(port), job.world_size, False, timeout)
    host = job.address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as listener:
        number = listener.getsockname()[1]
        options: dict[str, Any] = {"wait_for_workers": False, "master_listen_fd": listener.detach()}
    store = TCPStore(host, number, job.world_size, True, timeout, **options)
    server.all_gather(f"{host}:{number}", timeout.total_seconds())
    return store


def init_for_job(job: _core.Job, server: _core.Server, timeout: timedelta) -> None:
    store = _store_for(job, server, timeout)
    named = _INTERFACE in os.environ
    os.environ.setdefault(_INTERFACE, job.interface_name())
    try:
        init_process_group(job.rank, job.world_size, store, timeout=timeout)
    finally:
        if not named:
            del os.environ[_INTERFACE]
