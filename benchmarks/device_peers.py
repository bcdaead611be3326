"""Updates of a torch worker on a CUDA GPU, by one script for Rollcast and checkpoint-engine."""

import argparse
import json
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import torch

Weights = dict[str, torch.Tensor]


def model(flags: argparse.Namespace, value: float) -> Weights:
    """The shapes of updates/model.cpp."""
    width = flags.width
    layer = [(width,)] * 2 + [(128,)] * 2 + [(width, width)] * 2 + [(3 * width, width)] * 3
    layer += [(2 * width, width)] * 2
    shapes = {"embed": (151_936, width), "norm": (width,)}
    shapes |= {f"layers.{i}.w{j}": s for i in range(flags.layers) for j, s in enumerate(layer)}
    place: dict[str, Any] = {"dtype": torch.bfloat16, "device": flags.device}
    return {name: torch.full(shape, value, **place) for name, shape in shapes.items()}


def load_library(name: str) -> tuple[Any, Callable[..., None]]:
    if name == "rollcast":
        return import_module(name).ParameterServer, import_module(name).update_weights_from_ipc
    for module in ("device_utils", "p2p_store", "ps"):  # Its own would dial a public address.
        vars(import_module(f"checkpoint_engine.{module}"))["get_ip"] = lambda: "127.0.0.1"
    worker = import_module("checkpoint_engine.worker")

    def update(_: object, *arguments: object, **keywords: object) -> None:
        worker.update_weights_from_ipc(worker.zmq.Context(), *arguments, **keywords)

    return import_module("checkpoint_engine.ps").ParameterServer, update


def work(flags: argparse.Namespace, post: Connection) -> None:
    update = load_library(flags.library)[1]
    live = model(flags, 0)

    def run(weights: list[tuple[str, torch.Tensor]]) -> None:
        for name, tensor in weights:
            live[name].copy_(tensor)

    post.send(None)
    while address := post.recv():
        update(None, address, 0, run=run)
    post.send(all(bool((tensor == 1).all()) for tensor in live.values()))


def seconds_for(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(flags: argparse.Namespace, post: Connection) -> dict[str, float]:
    server = load_library(flags.library)[0](auto_pg=False)
    server.init_process_group()
    trainer = model(flags, 1)
    getattr(torch, flags.device).synchronize()
    post.recv()

    def update() -> None:
        server.update("step", lambda handles: post.send(handles[0][1]))

    def step(**options: bool) -> None:
        server.register_checkpoint(
            "step", named_tensors=trainer, use_shared_memory_pool=True, **options
        )
        server.gather_metas("step")
        update()

    times = {"first": [seconds_for(step)]}
    for _ in range(flags.rounds):
        times.setdefault("registered", []).append(seconds_for(update))
        if flags.library == "rollcast":
            server.unregister_checkpoint("step")
            times.setdefault("on_device", []).append(seconds_for(lambda: step(keep_on_device=True)))
        server.unregister_checkpoint("step")
        times.setdefault("through_host", []).append(seconds_for(step))
    post.send(None)
    if not post.recv():
        raise SystemExit("the worker has wrong values")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["rollcast", "checkpoint-engine"])
    parser.add_argument("--device", required=True)
    for flag in ("--layers", "--width", "--rounds"):
        parser.add_argument(flag, type=int, required=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1] - 1)
    os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", LOGURU_LEVEL="ERROR")
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    spawning.Process(target=work, args=(parser.parse_args(), theirs), daemon=True).start()
    theirs.close()
    print(json.dumps(measure(parser.parse_args(), ours)))
