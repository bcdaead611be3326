"""A job as one is written for checkpoint-engine. Only its stand-in for an engine is our own.

Arguments: a folder of shards; a file for the metas; `serve` or `join`.
"""

import json
import os
import pickle
import sys
import threading
from pathlib import Path

import torch.distributed as dist
import zmq
from checkpoint_engine.data_types import MemoryBufferMetaList
from checkpoint_engine.ps import ParameterServer
from checkpoint_engine.worker import update_weights_from_ipc
from pydantic import TypeAdapter

folder, metas_file, mode = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
adapter = TypeAdapter(dict[int, MemoryBufferMetaList])
commits = []


def req_func(socket_paths):
    assert [key.rsplit("-", 1)[1] for key, _ in socket_paths] == list(map(str, range(world_size)))
    weights = {}
    options = {
        "run": lambda bucket: weights.update((name, t.sum().item()) for name, t in bucket),
        "post_hook": lambda: commits.append(weights),
    }
    arguments = (zmq.Context(), socket_paths[rank][1], rank)
    threading.Thread(target=update_weights_from_ipc, args=arguments, kwargs=options).start()


ps = ParameterServer(auto_pg=True)
ps._p2p_store = None
if mode == "serve":
    files = sorted(map(str, folder.glob("*.safetensors")))[rank::world_size]
    ps.register_checkpoint("step", files=files, named_tensors={})
ps.init_process_group()
dist.barrier()
ps.gather_metas("step")
if mode == "join":
    ps.load_metas(pickle.loads(metas_file.with_suffix(".pkl").read_bytes()))
    ps.update("step", req_func, ranks=list(range(world_size)))
    ps.load_metas(adapter.validate_json(metas_file.read_bytes()))
else:
    if rank == 0:
        metas_file.with_suffix(".pkl").write_bytes(pickle.dumps(ps.get_metas()))
        metas_file.write_bytes(adapter.dump_json(ps.get_metas()))
    ps.update("step", req_func)
assert not dist.is_initialized()
ps.update("step", req_func, ranks=[0])
ps.init_process_group()
dist.barrier()
sys.stdout.write(json.dumps([rank, commits]) + "\n")
sys.stdout.flush()
if mode == "serve":
    sys.stdin.read()
ps.store_based_barrier()
dist.destroy_process_group()
