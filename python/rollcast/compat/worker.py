"""The engine's side."""

from typing import TypedDict

import torch

from rollcast.engines.vllm import WorkerExtension as VllmColocateWorkerExtension
from rollcast.worker import update_weights_from_ipc

__all__ = ["FlattenedTensorMetadata", "VllmColocateWorkerExtension", "update_weights_from_ipc"]


class FlattenedTensorMetadata(TypedDict):
    name: str
    shape: torch.Size
    dtype: torch.dtype
    offset: int
