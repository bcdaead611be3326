"""The parameter server, and the names that older scripts import from beside it."""

import sys

from rollcast.__main__ import main
from rollcast.compat.api import request_inference_to_update
from rollcast.compat.data_types import MemoryBufferMetaList, MemoryBufferMetas, ParameterMeta
from rollcast.compat.device_utils import DeviceManager, get_ip, npu_generate_uuid
from rollcast.parameter_server import ParameterServer

__all__ = [
    "DeviceManager",
    "MemoryBufferMetaList",
    "MemoryBufferMetas",
    "ParameterMeta",
    "ParameterServer",
    "get_ip",
    "npu_generate_uuid",
    "request_inference_to_update",
    "run_from_cli",
]


def run_from_cli() -> None:
    sys.argv.insert(1, "ps")
    main()


if __name__ == "__main__":
    run_from_cli()
