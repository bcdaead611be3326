"""Times sampling on a CUDA GPU, beside torch's sort, FlashInfer and one read of the logits.

Each contender is captured in a graph of calls on different inputs, which together are several times
the GPU's cache. So the times are the device's, from memory, with no Python in them.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

import logits
import rollcast
from torch_samplers import by_sorting

VOCAB = 128_256
TEMPERATURE = 0.7
INPUT_BYTES = 200 << 20
SETTINGS = {"top-k 50, top-p 0.9": 50, "top-p 0.9": 0}

Call = Callable[[torch.Tensor], object]


def microseconds(call: Call, inputs: list[torch.Tensor]) -> float:
    call(inputs[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for rows in inputs:
            call(rows)
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / len(inputs))
    return float(statistics.median(times))


def flashinfer_calls(top_k: int) -> dict[str, Call]:
    """Each of its ways from logits to a token."""
    if not find_spec("flashinfer"):
        return {}
    ops = import_module("flashinfer.sampling")
    seeded = {name: torch.ones(1, dtype=torch.int64, device="cuda") for name in ("seed", "offset")}

    def after_softmax(sampler: Callable[..., object], *arguments: Any, **keywords: Any) -> Call:
        return lambda x: sampler(ops.softmax(x, TEMPERATURE), *arguments, **keywords)

    if top_k == 0:
        top_p = ops.top_p_sampling_from_probs
        return {
            "default": after_softmax(top_p, 0.9, **seeded),
            "not deterministic": after_softmax(top_p, 0.9, deterministic=False, **seeded),
        }
    both, from_logits = ops.top_k_top_p_sampling_from_probs, ops.top_k_top_p_sampling_from_logits
    calls: dict[str, Call] = {
        "default": after_softmax(both, top_k, 0.9, **seeded),
        "joint": after_softmax(both, top_k, 0.9, filter_apply_order="joint", **seeded),
        "from logits": lambda x: from_logits(x / TEMPERATURE, top_k, 0.9, **seeded),
    }
    if find_spec("flashinfer.cake_sampling"):
        cake = import_module("flashinfer.cake_sampling").top_k_top_p_sampling_from_probs
        calls["Cake"] = after_softmax(cake, top_k, 0.9, philox_seed=1, philox_offset=0)
    return calls


def fastest(calls: dict[str, Call], inputs: list[torch.Tensor]) -> str:
    times = {}
    for name, call in calls.items():
        try:
            times[name] = microseconds(call, inputs)
        except Exception as error:  # Each supports only some GPUs and shapes.
            print(f"FlashInfer's {name} is left out: {error}", file=sys.stderr)
    best = min(times, key=times.__getitem__, default=None)
    return f"{times[best]:.1f} ({best})" if best else "not run"


def ours(top_k: int, **options: Any) -> Call:
    return lambda x: rollcast.sample(
        x, TEMPERATURE, top_k, 0.9, seed=1, order="top_k_first", **options
    )


def compare(kind: str, batch: int, *, with_peers: bool) -> None:
    rows = getattr(logits, kind)(128, VOCAB).cuda()
    count = max(INPUT_BYTES // (4 * VOCAB * batch), 4)
    inputs = [rows.roll(i * batch, 0)[:batch].clone() for i in range(count)]
    floor = microseconds(lambda x: x.max(), inputs)
    for name, top_k in SETTINGS.items():
        options: list[dict[str, Any]] = [{"logprobs": False}, {}, {"mask_cap": 64}]
        times = [floor, *(microseconds(ours(top_k, **more), inputs) for more in options)]
        cells = [f"{one:.1f}" for one in times]
        if with_peers:
            sorting = partial(by_sorting, temperature=TEMPERATURE, top_k=top_k, top_p=0.9, min_p=0)
            sort = microseconds(sorting, inputs[:16])
            cells += [fastest(flashinfer_calls(top_k), inputs), f"{sort:.0f}"]
        print(f"| {name} | {kind} | {batch} | {' | '.join(cells)} |", flush=True)


def time_the_host() -> None:
    rows, call = logits.peaked(1, 1024).cuda(), ours(50)
    for _ in range(2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            call(rows)
    print(
        f"\nOutside a graph, a call takes the host {(time.perf_counter() - start) / 200e-6:.0f} µs."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    flags = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, f32, vocabulary {VOCAB}, T {TEMPERATURE}; µs a call\n")
    columns = [
        "Filters",
        "Rows",
        "Batch",
        "One read",
        "Rollcast",
        "with logprobs",
        "and a mask of 64",
    ]
    columns += [] if flags.alone else ["FlashInfer's best", "torch's sort"]
    print(f"| {' | '.join(columns)} |\n|---|---|{'--:|' * (len(columns) - 2)}")
    for kind in ("peaked", "flat"):
        for batch in (1, 32, 128):
            compare(kind, batch, with_peers=not flags.alone)
    time_the_host()
