"""The processes of the delta benchmark that run on hosts of their own. Each prints JSON."""

import argparse
import json
import os
import statistics
import time
import urllib.request
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

import rollcast

Weights = dict[str, torch.Tensor]
QWEN3_0_6B = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}


def config(**changes: int) -> transformers.Qwen3Config:
    return transformers.Qwen3Config.from_dict(QWEN3_0_6B | changes | {"dtype": "bfloat16"})


def model_of(values: Path, **changes: int) -> Weights:
    """Fills the model with the values in a file, again and again. Pieces are coded apart."""
    with torch.device("meta"):
        model = transformers.Qwen3ForCausalLM(config(**changes))  # type: ignore[no-untyped-call]
    shapes = dict(model.named_parameters())
    sizes = [tensor.numel() for tensor in shapes.values()]
    some = torch.cat([tensor.flatten() for tensor in load_file(values).values()])
    parts = torch.split(some.repeat(sum(sizes) // len(some) + 1)[: sum(sizes)], sizes)
    return {name: part.view(t.shape) for (name, t), part in zip(shapes.items(), parts, strict=True)}


def checksums(url: str, key: str) -> object:
    body, headers = b'{"action": "checksum"}', {"Authorization": f"Bearer {key}"}
    request = urllib.request.Request(f"{url}/weights_checker", body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["checksums"]


def trainer(flags: argparse.Namespace) -> dict[str, Any]:
    """Pushes the two versions in turn. A step back changes as much as the step did."""
    versions = [model_of(path) for path in (flags.before, flags.after)]
    results, outcomes = {}, []
    for name, settings in json.loads(flags.ways).items():
        with rollcast.Pusher(flags.url, api_key=flags.key, **settings) as pusher:
            rounds = []
            for turn in range(2 + flags.rounds):  # The first two take their memory.
                start = time.perf_counter()
                report = pusher.push(versions[turn % 2])
                rounds.append(
                    (time.perf_counter() - start, report.pause_seconds, report.network_bytes)
                )
        results[name] = [statistics.median(column) for column in zip(*rounds[2:], strict=True)]
        outcomes.append(checksums(flags.url, flags.key))
    if any(one != outcomes[0] for one in outcomes):
        raise SystemExit("the ways gave the engine different weights")
    return results


def sharded(flags: argparse.Namespace) -> dict[str, Any]:
    """Ranks 0 and 1 hold half of each tensor's rows, and the other four are tensor-parallel."""
    server, rank = rollcast.ParameterServer(auto_pg=False), int(os.environ["RANK"])
    weights = model_of(flags.before, num_hidden_layers=8, vocab_size=23_500)

    def half(tensor: torch.Tensor) -> rollcast.Shard:
        offsets = [rank * len(tensor) // 2] + [0] * (tensor.dim() - 1)
        return rollcast.Shard(tensor.chunk(2)[rank], offsets, tensor.shape)

    def select(name: str, shape: tuple[int, ...]) -> tuple[slice, ...]:
        if len(shape) == 1:
            return ()
        axis = int("o_proj" in name or "down_proj" in name)
        quarter = slice((rank - 2) * shape[axis] // 4, (rank - 1) * shape[axis] // 4)
        return (slice(None),) * axis + (quarter,)

    kept: Weights = {}

    def run_worker(handles: list[tuple[str, str]]) -> None:
        rollcast.update_weights_from_ipc(None, handles[rank][1], run=kept.update, select=select)

    own = {name: half(tensor) for name, tensor in weights.items()} if rank < 2 else {}
    server.register_checkpoint("step", named_tensors=own)
    server.update("step", run_worker, ranks=range(2, 6))
    if rank >= 2 and not all(t[select(n, t.shape)].equal(kept[n]) for n, t in weights.items()):
        raise SystemExit("a worker has wrong values")
    return {
        "kept": sum(t.nbytes for t in kept.values()),
        "all": sum(t.nbytes for t in weights.values()),
    }


if __name__ == "__main__":
    cases = {"trainer": trainer, "sharded": sharded}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    for flag in ("--before", "--after"):
        parser.add_argument(flag, type=Path)
    for flag in ("--url", "--key", "--ways"):
        parser.add_argument(flag)
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()
    print(json.dumps(cases[arguments.case](arguments)))
