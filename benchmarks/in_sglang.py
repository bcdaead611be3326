"""The real SGLang on a CPU: output tokens a second by sampler, and the time of an update."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import signal
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import rollcast
from real_engines import RealEngine, folder_of, sglang
from timing import Call, in_turns

CONCURRENCY = 32
PROMPT_TOKENS = 16
OUTPUT_TOKENS = 64


@contextlib.contextmanager
def stopped(engine: RealEngine) -> Iterator[None]:
    """An idle SGLang spins, on a core that the other needs."""
    os.killpg(engine.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(engine.process.pid, signal.SIGCONT)


def generate(engine: RealEngine, idle: RealEngine, **sampling: float) -> None:
    def request(client: int) -> None:
        settings = {"max_new_tokens": OUTPUT_TOKENS, "ignore_eos": True, **sampling}
        prompt = [1000 + client * PROMPT_TOKENS + i for i in range(PROMPT_TOKENS)]
        reply = engine.ok("/generate", {"input_ids": prompt, "sampling_params": settings})
        if len(reply["output_ids"]) != OUTPUT_TOKENS:
            raise RuntimeError(f"a short reply: {reply}")

    with stopped(idle), ThreadPoolExecutor(CONCURRENCY) as pool:
        list(pool.map(request, range(CONCURRENCY)))


def compare_samplers(theirs: RealEngine, ours: RealEngine, rounds: int) -> None:
    calls = {
        "`pytorch`": lambda: generate(theirs, ours, temperature=0.7, top_p=0.9),
        "`rollcast`": lambda: generate(ours, theirs, temperature=0.7, top_p=0.9),
        "`pytorch`, greedy (the floor)": lambda: generate(theirs, ours, temperature=0),
    }
    times = in_turns(calls, rounds)
    print("| Sampler | Output tokens a second | ÷ `pytorch` | Range of that |\n|---|--:|--:|--:|")
    for name, seconds in times.items():
        rate = CONCURRENCY * OUTPUT_TOKENS / statistics.median(seconds)
        gains = [peer / own for peer, own in zip(times["`pytorch`"], seconds, strict=True)]
        spread = f"{min(gains):.2f}-{max(gains):.2f}"
        print(f"| {name} | {rate:.0f} | {statistics.median(gains):.2f} | {spread} |")


def compare_updates(engine: RealEngine, folder: Path, rounds: int) -> None:
    weights = {
        n: t.clone() for path in folder.glob("*.safetensors") for n, t in load_file(path).items()
    }
    copies = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    server = rollcast.ParameterServer(auto_pg=False)
    server.register_checkpoint("step", named_tensors=weights)

    def request(handles: list[tuple[str, str]]) -> None:
        engine.ok("/update_weights_from_ipc", {"zmq_handles": dict(handles)})

    with rollcast.Pusher(engine.url) as pusher, tempfile.TemporaryDirectory() as scratch:

        def from_disk(path: object) -> None:
            engine.ok("/update_weights_from_disk", {"model_path": str(path)})

        def save_and_load() -> None:
            save_file(weights, Path(scratch, "model.safetensors"))
            from_disk(scratch)

        calls: dict[str, Call] = {
            "`/update_weights_from_disk`, a cached file": lambda: from_disk(folder),
            "`/update_weights_from_ipc`, registered": lambda: server.update("step", request),
            "From tensors: save, then from disk": save_and_load,
            "From tensors: `push`": lambda: pusher.push(weights),
            "One copy (the floor)": lambda: [copies[n].copy_(t) for n, t in weights.items()],
        }
        shutil.copy(folder / "config.json", scratch)
        times = {name: statistics.median(s) for name, s in in_turns(calls, rounds).items()}
    size = sum(tensor.nbytes for tensor in weights.values()) / 1e6
    print(f"\n| Update of {size:.0f} MB | ms | ÷ the first |\n|---|--:|--:|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds * 1e3:.0f} | {seconds / next(iter(times.values())):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub id"
    )
    parser.add_argument("--rounds", type=int, default=7, help="to take the median of")
    options = parser.parse_args()
    folder = folder_of(options.model)
    print(f"SGLang {version('sglang')}, {options.model}\n")
    with sglang(folder, "--sampling-backend", "rollcast") as ours:
        with sglang(folder, "--sampling-backend", "pytorch") as theirs:
            compare_samplers(theirs, ours, options.rounds)
        compare_updates(ours, folder, 3 * options.rounds)


if __name__ == "__main__":
    main()
