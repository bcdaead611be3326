"""The peers of the weights benchmark, and Rollcast as Python uses it. Each prints its seconds."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

import rollcast
from timing import median_seconds

Weights = dict[str, torch.Tensor]
LAYER = {
    "input_layernorm": (1024,),
    "post_attention_layernorm": (1024,),
    "q_norm": (128,),
    "k_norm": (128,),
    "q_proj": (2048, 1024),
    "k_proj": (1024, 1024),
    "v_proj": (1024, 1024),
    "o_proj": (1024, 2048),
    "gate_proj": (3072, 1024),
    "up_proj": (3072, 1024),
    "down_proj": (1024, 3072),
}


def model(flags: argparse.Namespace, value: float) -> Weights:
    """The shapes of updates/model.cpp."""
    shapes = {"embed": (flags.vocabulary, 1024), "norm": (1024,)}
    shapes |= {f"layers.{i}.{name}": s for i in range(flags.layers) for name, s in LAYER.items()}
    return {name: torch.full(shape, value, dtype=torch.bfloat16) for name, shape in shapes.items()}


def copy_into(live: Weights, new: list[tuple[str, torch.Tensor]]) -> None:
    for name, tensor in new:
        live[name].copy_(tensor)


def check(live: Weights) -> None:
    if not all(bool((tensor == 1).all()) for tensor in live.values()):
        raise SystemExit("the receiver has wrong values")


def reload(flags: argparse.Namespace, *, saving: bool) -> float:
    """From a file in the page cache, which is the peer's best case."""
    trainer, live = model(flags, 1), model(flags, 0)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.safetensors"
        save_file(trainer, path)

        def step() -> None:
            if saving:
                save_file(trainer, path)
            copy_into(live, list(load_file(path).items()))

        seconds = median_seconds(step, flags.rounds)
    check(live)
    return seconds


def gloo(flags: argparse.Namespace) -> float:
    """One rank of a job in the environment: a broadcast of each tensor, straight into place."""
    dist.init_process_group("gloo")
    weights = model(flags, dist.get_rank() == 0)

    def step() -> None:
        for work in [dist.broadcast(tensor, 0, async_op=True) for tensor in weights.values()]:
            work.wait()
        dist.barrier()

    dist.barrier()
    seconds = median_seconds(step, flags.rounds, warm=flags.rounds > 1)
    check(weights)
    return seconds


def serve(flags: argparse.Namespace, post: Connection) -> None:
    module = torch.nn.Module()
    for name, tensor in model(flags, 0).items():
        *path, leaf = name.split(".")
        parent = module
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, torch.nn.Module())
            parent = parent.get_submodule(part)
        parent.register_buffer(leaf, tensor)
    live, worker = module.state_dict(), rollcast.ModuleWorker(module)
    while handles := post.recv():
        if flags.case == "module":
            worker.update(handles)
        else:
            rollcast.update_weights_from_ipc(None, handles[0][1], run=lambda b: copy_into(live, b))
    check(live)


def from_python(flags: argparse.Namespace) -> float:
    """A state dict into torch tensors in another process, registration included."""
    post, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=serve, args=(flags, theirs))
    worker.start()
    trainer, server = model(flags, 1), rollcast.ParameterServer(auto_pg=False)

    def step() -> None:
        server.register_checkpoint("step", named_tensors=trainer, use_shared_memory_pool=True)
        server.update("step", post.send)
        server.unregister_checkpoint("step")

    seconds = median_seconds(step, flags.rounds)
    post.send("")
    worker.join()
    if worker.exitcode != 0:
        raise SystemExit("the worker failed")
    return seconds


if __name__ == "__main__":
    cases: dict[str, Callable[[argparse.Namespace], float]] = {
        "reload": lambda flags: reload(flags, saving=False),
        "save-and-reload": lambda flags: reload(flags, saving=True),
        "gloo": gloo,
        "module": from_python,
        "loader": from_python,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    for flag in ("--layers", "--vocabulary", "--rounds"):
        parser.add_argument(flag, type=int, required=True)
    arguments = parser.parse_args()
    print(f'{{"seconds": {cases[arguments.case](arguments)}}}')
