"""One side of an update, in a process of its own.

worker KIND INDEX    prints its key, serves the handles that it reads, and prints the first weights
server               prints the handles of one update, and then how that was delivered
"""

import contextlib
import json
import sys

import torch

import rollcast

with contextlib.suppress(ImportError):
    import torch_npu  # noqa: F401 - it adds torch.npu.


def run_worker(kind, index):
    module = torch.nn.Linear(4096, 4096, bias=True, device=f"{kind}:{index}")
    worker = rollcast.ModuleWorker(module)
    print(worker.key, flush=True)
    worker.update(json.loads(input()))
    print(module.weight.unique().item(), module.bias.unique().item())


def run_server():
    server = rollcast.ParameterServer(auto_pg=False)
    tensors = [("weight", torch.full((4096, 4096), 2.0)), ("bias", torch.full((4096,), 3.0))]
    server.register_checkpoint("step", named_tensors=tensors[server._rank :: server._world_size])

    def request(handles):
        print(json.dumps([handles[server._rank]]), flush=True)

    print(server.update("step", request).delivery)


if __name__ == "__main__":
    {"worker": run_worker, "server": run_server}[sys.argv[1]](*sys.argv[2:])
