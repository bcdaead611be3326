"""Times sampling on a CUDA GPU, beside torch's sort, FlashInfer and one read of the logits.

Each contender is called on different inputs in turn, which together are several times the GPU's
cache. So the times are from memory.
"""

import argparse
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch

import logits
import rollcast
import tables
from device_timing import Call, microseconds, one_read
from rollcast import ops
from timing import median_seconds
from torch_samplers import by_sorting, by_sorting_probabilities

VOCAB = 128_256
TEMPERATURE = 0.7
TOP_P = 0.9
FILTERS = {"top-k 50, top-p 0.9": 50, "top-p 0.9": 0}
DISTINCT_ROWS = 128


@cache
def peer_module(name: str) -> Any:
    try:
        return import_module(name)
    except Exception as error:  # It may be absent, or lack one of its many needs.
        print(f"{name} is left out: {error}", file=sys.stderr)
        return None


def flashinfer_calls(top_k: int, *, from_logits: bool) -> dict[str, Call]:
    """Each of its ways to a token."""
    if (theirs := peer_module("flashinfer.sampling")) is None:
        return {}
    seeded = {name: torch.ones(1, dtype=torch.int64, device="cuda") for name in ("seed", "offset")}

    def call(sampler: Callable[..., object], *arguments: Any, **keywords: Any) -> Call:
        if from_logits:
            return lambda x: sampler(theirs.softmax(x, TEMPERATURE), *arguments, **keywords)
        return lambda x: sampler(x, *arguments, **keywords)

    if top_k == 0:
        top_p = theirs.top_p_sampling_from_probs
        return {
            "default": call(top_p, TOP_P, **seeded),
            "not deterministic": call(top_p, TOP_P, deterministic=False, **seeded),
        }
    both = theirs.top_k_top_p_sampling_from_probs
    calls = {
        "default": call(both, top_k, TOP_P, **seeded),
        "joint": call(both, top_k, TOP_P, filter_apply_order="joint", **seeded),
    }
    if from_logits:
        fused = theirs.top_k_top_p_sampling_from_logits
        calls["from logits"] = lambda x: fused(x / TEMPERATURE, top_k, TOP_P, **seeded)
    if (module := peer_module("flashinfer.cake_sampling")) is not None:
        cake = module.top_k_top_p_sampling_from_probs
        calls["Cake"] = call(cake, top_k, TOP_P, philox_seed=1, philox_offset=0)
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
        x, TEMPERATURE, top_k, TOP_P, seed=1, order="top_k_first", **options
    )


def inputs_of(rows: torch.Tensor, batch: int, megabytes: int) -> list[torch.Tensor]:
    count = max((megabytes << 20) // (batch * rows[0].nbytes), 2)
    places = torch.arange(count * batch, device=rows.device).view(count, batch) % len(rows)
    return [rows[some] for some in places]


def from_logits(flags: argparse.Namespace) -> None:
    columns = ["Batch", "One read", "Rollcast", "with logprobs", "and a mask of 64"]
    tables.header(
        "From logits", ["Rows", "Filters"], [*columns, "FlashInfer's best", "torch's sort"]
    )
    count = min(DISTINCT_ROWS, max(flags.batches))
    peaked, flat = (make(count, VOCAB).to(flags.device) for make in (logits.peaked, logits.flat))
    kinds = {"peaked": peaked, "peaked, bf16": peaked.bfloat16(), "one flat": peaked, "flat": flat}
    for kind, rows in kinds.items():
        for name, top_k in FILTERS.items():
            for batch in flags.batches:
                inputs = inputs_of(rows, batch, flags.megabytes)
                for some in inputs if kind == "one flat" else []:
                    some[batch // 2] = flat[0]
                options: list[dict[str, Any]] = [{"logprobs": False}, {}, {"mask_cap": 64}]
                times = [microseconds(ours(top_k, **more), inputs) for more in options]
                peer = fastest(flashinfer_calls(top_k, from_logits=True), inputs)
                sort = partial(
                    by_sorting, temperature=TEMPERATURE, top_k=top_k, top_p=TOP_P, min_p=0
                )
                tables.row(
                    kind,
                    name,
                    batch,
                    one_read(inputs),
                    *times,
                    peer,
                    microseconds(sort, inputs[:16]),
                )


def from_probabilities(flags: argparse.Namespace) -> None:
    columns = ["Batch", "One read", "Rollcast", "FlashInfer's best", "torch's sort"]
    tables.header("From probabilities: peaked rows, top-k 50, top-p 0.9", [], columns)
    rows = logits.peaked(min(DISTINCT_ROWS, max(flags.batches)), VOCAB).to(flags.device)
    call = partial(ops.top_k_top_p_sampling_from_probs, top_k=50, top_p=TOP_P, seed=1)
    sort = partial(by_sorting_probabilities, top_k=50, top_p=TOP_P, min_p=0)
    for batch in flags.batches:
        inputs = inputs_of((rows / TEMPERATURE).softmax(-1), batch, flags.megabytes)
        peer = fastest(flashinfer_calls(50, from_logits=False), inputs)
        tables.row(
            batch,
            one_read(inputs),
            microseconds(call, inputs),
            peer,
            microseconds(sort, inputs[:16]),
        )


def time_the_host(device: str) -> None:
    seconds = median_seconds(partial(ours(50), logits.peaked(1, 1024).to(device)), 200)
    print(f"\nOutside a graph, a call takes the host {1e6 * seconds:.0f} µs.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only rehearses the script")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 128, 1024])
    parser.add_argument("--megabytes", type=int, default=200, help="of inputs that take turns")
    given = parser.parse_args()
    model = torch.cuda.get_device_name() if given.device == "cuda" else given.device
    print(f"{model}, vocabulary {VOCAB}, f32 unless stated, T {TEMPERATURE}; µs a call")
    from_logits(given)
    from_probabilities(given)
    time_the_host(given.device)
