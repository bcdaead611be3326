"""Lets device_demo.py run on the double of CUDA's driver, which torch itself cannot use.

With ROLLCAST_DOUBLE_HOST_ACCESS=1 the host can reach the double's memory, so torch computes on it
as on the CPU. Only DLPack's label is changed, each way. Times on the double mean nothing.
"""

import ctypes
from typing import Any

import torch

from rollcast import _arrays, _gpu, worker

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DEVICE_ORDINAL = 9

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _labelled(capsule: Any, device_type: int) -> Any:
    after_data = _pointer_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_int32.from_address(after_data).value = device_type
    return capsule


class CudaDouble(_gpu.Gpu):
    name = "cuda:0"

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.index = 0
        self._driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        self._driver.cuCtxPushCurrent_v2(context)
        imports, exports = vars(torch)["from_dlpack"], vars(torch.utils.dlpack)["to_dlpack"]
        vars(torch)["from_dlpack"] = lambda capsule: imports(_labelled(capsule, _DLPACK_CPU))
        vars(torch.utils.dlpack)["to_dlpack"] = lambda tensor: _labelled(
            exports(tensor), _DLPACK_CUDA if self._has(tensor) else _DLPACK_CPU
        )
        vars(_arrays)["gpu_of"] = lambda tensor: self if self._has(tensor) else None
        vars(worker)["_is_plain"] = lambda _: False

    def _has(self, tensor: torch.Tensor) -> bool:
        index, address = ctypes.c_int(), ctypes.c_uint64(tensor.data_ptr())
        return not self._driver.cuPointerGetAttribute(ctypes.byref(index), _DEVICE_ORDINAL, address)

    def stream(self) -> int:
        return 0

    def allocate(self, size: int) -> torch.Tensor:
        """It lasts as long as the process."""
        address, size = ctypes.c_uint64(), (size + 3) // 4 * 4
        if self._driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
            raise MemoryError(f"the double has no room for {size} bytes")
        memory = (ctypes.c_byte * size).from_address(address.value)
        return torch.frombuffer(memory, dtype=torch.int32)

    def put(self, tensor: torch.Tensor) -> torch.Tensor:
        memory = self.allocate(tensor.nbytes).view(torch.uint8)[: tensor.nbytes]
        return memory.view(tensor.dtype).view(tensor.shape).copy_(tensor)

    def pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor
