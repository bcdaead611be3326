"""This host's devices and address."""

from rollcast import _core
from rollcast._devices import DeviceManager, current

__all__ = ["DeviceManager", "get_ip", "npu_generate_uuid"]


def get_ip() -> str:
    """The address of ROLLCAST_INTERFACE, else of the route to MASTER_ADDR, else of the default one.

    No outside address is named to find it.
    """
    return _core.host_address()


def npu_generate_uuid() -> str:
    """The key of this process's Ascend device, without its prefix. Raises where there is none."""
    return _core.device_key(current("npu")).removeprefix("NPU-")
