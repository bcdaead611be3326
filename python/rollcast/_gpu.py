"""A sampling call on one of torch's GPUs. Nothing here waits for the device."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollcast.errors import InvalidInputError


class Gpu:
    def __init__(self, device: Any) -> None:
        self.device, self.index = device, device.index
        self._torch = torch = sys.modules["torch"]
        # Looked up once, since a whole call on the device takes only microseconds.
        self._is_xpu, self._module = device.type == "xpu", getattr(torch, device.type)
        self._is_capturing = getattr(self._module, "is_current_stream_capturing", bool)
        self._dtypes: dict[type, Any] = {
            np.float32: torch.float32,
            np.int64: torch.int64,
            np.uint64: torch.int64,
        }

    def stream(self) -> int:
        if self._is_xpu:
            return int(self._torch.xpu.current_stream(self.index).sycl_queue)
        # Ten times faster than torch.cuda.current_stream, and what torch's own compiler calls.
        return int(self._torch._C._cuda_getCurrentRawStream(self.index))

    def is_capturing(self) -> bool:
        return bool(self._is_capturing())

    def allocate(self, size: int) -> Any:
        """At least `size` bytes, as int32 so that the tokens need no change of dtype."""
        return self._torch.empty((size + 3) // 4, dtype=self._torch.int32, device=self.device)

    def empty(self, shape: Any, dtype: str) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self.device)

    def fresh_seed(self, generator: Any = None) -> Any:
        """From torch's generator on the device, which a graph advances at each replay."""
        return self._torch.randint(2**63 - 1, (), generator=generator, device=self.device)

    def next_seed(self) -> Any:
        """One seed from that generator. Outside a graph it is a number, and costs no launch."""
        if self.is_capturing():
            return self.fresh_seed()
        generator = self._module.default_generators[self.index]
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # The least step that torch allows.
        # An odd multiplier keeps offsets distinct, and nearby initial seeds far apart.
        return (generator.initial_seed() + offset * 0x9E3779B97F4A7C15) % 2**64

    def wrap(self, field: tuple[Any, str, int, list[int]]) -> Any:
        """A view of a result's block, from its dtype, its first element and its shape."""
        block, dtype, first, shape = field
        strides = [*shape[1:], 1][: len(shape)]
        typed = block if dtype == "int32" else block.view(getattr(self._torch, dtype))
        return typed.as_strided(shape, strides, first)

    def holds(self, value: Any, name: str) -> bool:
        """Whether it is a tensor here. One of several values that is elsewhere is an error."""
        if not isinstance(value, self._torch.Tensor):
            return False
        if value.device == self.device:
            return True
        if value.is_cpu and value.ndim == 0:
            return False
        raise InvalidInputError(f"{name} is on {value.device}, and the input on {self.device}")

    def convert(
        self, tensor: Any, name: str, dtype: type[np.number[Any]], takes_int32: bool = False
    ) -> Any:
        wanted = self._dtypes[dtype]
        if tensor.dtype is wanted or (takes_int32 and tensor.dtype is self._torch.int32):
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
        return self.pinned(self._torch.from_numpy(signed)).to(self.device, non_blocking=True)

    def pinned(self, tensor: Any) -> Any:
        """A copy in pinned memory. To copy from or to other memory, a driver may wait."""
        return tensor.pin_memory()

    def export(self, tensor: Any, shape: tuple[int, ...]) -> tuple[int, int, tuple[int, ...], Any]:
        """A dense tensor as the extension takes it. The last item only keeps it alive."""
        return tensor.data_ptr(), tensor.itemsize, shape, tensor


_gpu_at = functools.cache(Gpu)


def gpu_of(tensor: Any) -> Gpu | None:
    return _gpu_at(tensor.device) if tensor.is_cuda or tensor.is_xpu else None
