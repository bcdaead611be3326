"""torch's devices, by the names that the extension knows them by."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from rollcast import _core
from rollcast.errors import Error, InvalidInputError

if TYPE_CHECKING:
    import torch

_ACCELERATORS = ("cuda", "xpu", "npu")


def module_of(kind: str) -> Any:
    """torch.cuda and its like. None for one that torch lacks, or has not been imported for."""
    return getattr(sys.modules.get("torch"), kind, None)


@functools.cache
def _is_driven(name: str) -> bool:
    """Not so with ROCm, which torch also calls CUDA."""
    try:
        _core.device_key(name)
    except Error:
        return False
    return True


def accelerator_of(device: torch.device) -> str | None:
    """None unless the extension can use memory there."""
    return str(device) if device.type in _ACCELERATORS and _is_driven(str(device)) else None


def default_kind() -> str:
    """ROLLCAST_DEVICE, or else the accelerator that torch has here, or else the CPU."""
    import torch  # noqa: PLC0415 - `import rollcast` must not need it.

    if (chosen := os.environ.get("ROLLCAST_DEVICE") or "auto") != "auto":
        if chosen not in ("cpu", *_ACCELERATORS):
            raise InvalidInputError(
                f"ROLLCAST_DEVICE must be auto, cpu, cuda, xpu or npu, got {chosen!r}"
            )
        return chosen
    usable = (k for k in _ACCELERATORS if module_of(k) and module_of(k).is_available())
    return "cpu" if torch.version.hip else next(usable, "cpu")


def current(kind: str) -> str:
    """torch's current device of that kind. This starts none, which would rule out a fork."""
    if kind == "auto" and os.environ.get("ROLLCAST_DEVICE", "auto") in ("", "auto"):
        in_use = (k for k in _ACCELERATORS if _is_started(k) and _is_driven(k))
        kind = next(in_use, kind)
    return f"{kind}:{module_of(kind).current_device() if _is_started(kind) else 0}"


def _is_started(kind: str) -> bool:
    return kind in _ACCELERATORS and bool(module_of(kind) and module_of(kind).is_initialized())


def synchronize(name: str) -> None:
    """Waits for everything that torch has queued on that device, on any stream."""
    if _is_started(kind := name.partition(":")[0]):
        module_of(kind).synchronize(name)


class DeviceManager:
    """The kind of device that weights are loaded on."""

    def __init__(self) -> None:
        self.device_type = default_kind()
        self.device_module = module_of(self.device_type)

    @property
    def backend(self) -> str:
        return {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl", "npu": "hccl"}[self.device_type]

    @property
    def transfer_engine_protocol(self) -> str:
        name, is_efa = _core.rdma_device(0, 1)
        return "tcp" if not name else "efa" if is_efa else "rdma"

    def rdma_device(self, rank: int) -> str:
        """The RDMA device of a local rank, or "" on a host with none."""
        return _core.rdma_device(rank, _core.Job.from_environment().local_world_size or rank + 1)[0]
