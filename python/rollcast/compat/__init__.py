"""checkpoint-engine's Python interface, on Rollcast. It needs torch.

`install()` makes `import checkpoint_engine` give this package.
"""

import importlib
import sys

from rollcast.compat.api import request_inference_to_update
from rollcast.compat.data_types import (
    BucketRange,
    DataToGather,
    H2DBucket,
    MemoryBuffer,
    MemoryBufferMetaList,
    MemoryBufferMetas,
    ParameterMeta,
)
from rollcast.compat.device_utils import DeviceManager, get_ip, npu_generate_uuid
from rollcast.compat.p2p_store import P2PStore
from rollcast.compat.ps import ParameterServer
from rollcast.compat.worker import (
    FlattenedTensorMetadata,
    VllmColocateWorkerExtension,
    update_weights_from_ipc,
)
from rollcast.errors import OperationError

__version__ = "0.4.2"  # The release whose interface this is.

__all__ = [
    "BucketRange",
    "DataToGather",
    "DeviceManager",
    "FlattenedTensorMetadata",
    "H2DBucket",
    "MemoryBuffer",
    "MemoryBufferMetaList",
    "MemoryBufferMetas",
    "P2PStore",
    "ParameterMeta",
    "ParameterServer",
    "VllmColocateWorkerExtension",
    "__version__",
    "get_ip",
    "npu_generate_uuid",
    "request_inference_to_update",
    "update_weights_from_ipc",
]

_NAME = "checkpoint_engine"


def install() -> None:
    """Provides the import name `checkpoint_engine` in this process. Call it before that import."""
    if f"{_NAME}.ps" in sys.modules and sys.modules[_NAME] is not sys.modules[__name__]:
        raise OperationError(f"{_NAME} is already imported; call rollcast.compat.install() first")
    sys.modules[_NAME] = sys.modules[__name__]
    # One module under two names, so that its classes are the same. `ps` defines none, and is left
    # out so that `python -m` can run it.
    for module in ("api", "data_types", "device_utils", "distributed", "p2p_store", "worker"):
        sys.modules[f"{_NAME}.{module}"] = importlib.import_module(f"{__name__}.{module}")
