"""A sampling call on one of torch's GPUs. Nothing here waits for the device."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollcast.errors import InvalidInputError

_TORCH_NAMES: dict[type, str] = {np.float32: "float32", np.int64: "int64", np.uint64: "int64"}


class Gpu:
    def __init__(self, device: Any) -> None:
        self.device, self.index = device, device.index
        self._torch = sys.modules["torch"]

    def stream(self) -> int:
        if self.device.type == "xpu":
            return int(self._torch.xpu.current_stream(self.index).sycl_queue)
        # Ten times faster than torch.cuda.current_stream, and what torch's own compiler calls.
        return int(self._torch._C._cuda_getCurrentRawStream(self.index))

    def is_capturing(self) -> bool:
        module = getattr(self._torch, self.device.type)
        return bool(getattr(module, "is_current_stream_capturing", bool)())

    def allocate(self, size: int) -> Any:
        return self._torch.empty(size, dtype=self._torch.uint8, device=self.device)

    def empty(self, shape: Any, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self.device)

    def fresh_seeds(self, shape: Any, generator: Any = None) -> Any:
        """From torch's generator on the device, which a graph advances at each replay."""
        return self._torch.randint(2**63 - 1, shape, generator=generator, device=self.device)

    def wrap(self, field: tuple[Any, str, int, list[int]]) -> Any:
        """A view of a result's block, from its dtype, its first element and its shape."""
        block, dtype, first, shape = field
        strides = [*shape[1:], 1][: len(shape)]
        return block.view(getattr(self._torch, dtype)).as_strided(shape, strides, first)

    def holds(self, value: Any, name: str) -> bool:
        """Whether it is a tensor here. One of several values that is elsewhere is an error."""
        if not isinstance(value, self._torch.Tensor) or (value.is_cpu and value.ndim == 0):
            return False
        if value.device != self.device:
            raise InvalidInputError(f"{name} is on {value.device}, and the input on {self.device}")
        return True

    def convert(self, tensor: Any, name: str, dtype: type[np.number[Any]]) -> Any:
        wanted = getattr(self._torch, _TORCH_NAMES[dtype])
        if tensor.dtype == wanted:
            return tensor.contiguous()
        is_other = tensor.is_complex() or tensor.dtype == self._torch.bool
        if is_other or (tensor.is_floating_point() and not wanted.is_floating_point):
            kind = "numbers" if wanted.is_floating_point else "64-bit integers"
            raise InvalidInputError(f"{name} must hold {kind}, got {tensor.dtype}")
        is_seed = tensor.dtype == self._torch.uint64
        return (tensor.view(wanted) if is_seed else tensor.to(wanted)).contiguous()

    def upload(self, array: NDArray[Any], name: str) -> Any:
        if self.is_capturing():
            raise InvalidInputError(f"in a graph, {name} must be a scalar or on {self.device}")
        signed = array.astype(np.int64 if array.dtype == np.uint64 else array.dtype)
        return self._torch.from_numpy(signed).to(self.device, non_blocking=True)

    def export(self, tensor: Any) -> object:
        return self._torch.utils.dlpack.to_dlpack(tensor)


_gpu_at = functools.cache(Gpu)


def gpu_of(tensor: Any) -> Gpu | None:
    return _gpu_at(tensor.device) if tensor.is_cuda or tensor.is_xpu else None
