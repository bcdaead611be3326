"""This host's devices and address."""

from rollcast import _core
from rollcast._devices import current, default_kind, module_of


def get_ip() -> str:
    """The address of ROLLCAST_INTERFACE, else of the route to MASTER_ADDR, else of the default one.

    No outside address is named to find it.
    """
    return _core.host_address()


def npu_generate_uuid() -> str:
    """The key of this process's Ascend device, without its prefix. Raises where there is none."""
    return _core.device_key(current("npu")).removeprefix("NPU-")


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
