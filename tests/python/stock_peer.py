"""MoonshotAI's checkpoint-engine in a process of its own, with the CPU in place of a GPU.

worker OUT [load|hook]    reads an address, saves what it is sent, and fails where it is told to
server CHECKPOINT         prints an address, and serves one update there
"""

import os
import sys
from types import SimpleNamespace

import torch
from checkpoint_engine import device_utils, p2p_store, ps, worker
from torch.multiprocessing import reductions


def nothing(*_):
    pass


class CpuManager:
    device_type, backend = "cpu", "gloo"
    device_module = SimpleNamespace(
        **dict.fromkeys(("synchronize", "ipc_collect", "empty_cache", "set_device"), nothing),
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_properties=lambda _: SimpleNamespace(uuid=f"test-{os.getpid()}"),
        mem_get_info=lambda: (1 << 20, 1 << 20),  # Small, for several buckets.
        memory_allocated=int,
        memory_reserved=int,
    )


class Call:
    def __init__(self, function, arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def reduce_tensor(buffer):
    """As torch.multiprocessing shares host memory. A plain pickle would hold a copy of it."""
    rebuild, (kind, _, layout) = reductions.reduce_tensor(buffer)
    storage = Call(*reductions.reduce_storage(buffer.untyped_storage()))
    return rebuild, (kind, Call(reductions.rebuild_typed_storage, (storage, torch.uint8)), layout)


def run_worker(output, fault=None):
    received = {}

    def load(weights):
        if fault == "load":
            raise ValueError("the loader broke")
        received.update((name, tensor.clone()) for name, tensor in weights)

    def finish():
        if fault == "hook":
            raise ValueError("the hook broke")
        torch.save(received, output)

    context = worker.zmq.Context()
    worker.update_weights_from_ipc(context, input(), None, run=load, post_hook=finish)


def run_server(checkpoint):
    server = ps.ParameterServer()
    server.register_checkpoint("step", named_tensors=torch.load(checkpoint))
    server.gather_metas("step")
    server.update("step", lambda paths: print(paths[0][1], flush=True))


if __name__ == "__main__":
    for module in (device_utils, p2p_store, ps):
        module.get_ip = lambda: "127.0.0.1"
    ps.DeviceManager = worker.DeviceManager = CpuManager
    ps.reduce_tensor = reduce_tensor
    torch.cuda.current_device = CpuManager.device_module.current_device
    empty = torch.empty
    torch.empty = lambda *shape, pin_memory=False, **options: empty(*shape, **options)  # noqa: PLW0108
    torch.multiprocessing.set_sharing_strategy("file_system")
    {"worker": run_worker, "server": run_server}[sys.argv[1]](*sys.argv[2:])
