"""The questions, and the shared buffer that they speak of. Only this module reads pickles."""

from __future__ import annotations

import importlib
import io
import math
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
import torch.multiprocessing

from rollcast.errors import InvalidInputError

_DEVICE_ARGUMENT = 6  # Of the functions that rebuild an accelerator's tensor.

_ALLOWED = {
    "builtins": {"RuntimeError"},
    "torch": {"Size", "Tensor"},
    "torch.storage": {"TypedStorage", "UntypedStorage"},
    "torch.multiprocessing.reductions": {
        "rebuild_cuda_tensor",
        "rebuild_storage_filename",
        "rebuild_tensor",
        "rebuild_typed_storage",
    },
    "torch_npu.multiprocessing.reductions": {"rebuild_npu_tensor"},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not is_dtype and name not in _ALLOWED.get(module, ()):
            raise InvalidInputError(f"{f'{module}.{name}'!r} is not on the allow-list")
        return getattr(importlib.import_module(module), name)


def decode(message: bytes) -> Any:
    try:
        return _Unpickler(io.BytesIO(message)).load()
    except Exception as error:  # A broken pickle can raise anything.
        raise InvalidInputError(f"cannot read checkpoint-engine's message: {error}") from error


def encode(question: object) -> bytes:
    return pickle.dumps(question)


def encode_handle(buffer: torch.Tensor) -> bytes:
    """Host memory goes by name: descriptors can pass only within a family of processes."""
    sharing: Any = torch.multiprocessing  # It has no annotations.
    strategy = sharing.get_sharing_strategy()
    sharing.set_sharing_strategy("file_system")
    try:
        return bytes(ForkingPickler.dumps(sharing.reductions.reduce_tensor(buffer)))
    finally:
        sharing.set_sharing_strategy(strategy)


def open_buffer(handle: tuple[Any, ...], device: torch.device) -> torch.Tensor:
    rebuild, arguments = handle[0], list(handle[1])
    if len(arguments) > _DEVICE_ARGUMENT:  # Two processes may number their devices differently.
        arguments[_DEVICE_ARGUMENT] = device.index
    buffer = rebuild(*arguments)
    if not isinstance(buffer, torch.Tensor) or buffer.dtype != torch.uint8 or buffer.ndim != 1:
        raise InvalidInputError("checkpoint-engine's buffer is not a vector of bytes")
    return buffer


def view_in(buffer: torch.Tensor, item: dict[str, Any]) -> torch.Tensor:
    start, dtype, shape = item["offset"], item["dtype"], tuple(item["shape"])
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= start <= start + size <= len(buffer):
        raise InvalidInputError(f"tensor {item['name']!r} lies outside checkpoint-engine's buffer")
    view: torch.Tensor = buffer[start : start + size].view(dtype).view(shape)
    return view
