"""Sizes and times deltas beside other encodings and a plain copy. Run nothing else meanwhile."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
import zstandard
from safetensors.torch import save_file

import optimizer_steps
import rollcast
from weights import NATIVE, run, table

Patterns = npt.NDArray[np.int16]


def positions_and_values(old: Patterns, new: Patterns) -> int:
    places = np.flatnonzero(old != new).astype(np.int32)
    return places.nbytes + new[places].nbytes


def xor_with_zstd(old: Patterns, new: Patterns) -> int:
    return len(zstandard.compress((old ^ new).data, 1))


def planes_with_zstd(old: Patterns, new: Patterns) -> int:
    places = np.flatnonzero(old != new)
    gaps = np.diff(places, prepend=0).astype(np.uint32)
    steps = new[places] - old[places]
    columns = (gaps, (steps << 1) ^ (steps >> 15))
    planes = [c.view(np.uint8)[i :: c.itemsize] for c in columns for i in range(c.itemsize)]
    return sum(len(zstandard.compress(plane.tobytes(), 1)) for plane in planes)


PEERS: dict[str, Callable[[Patterns, Patterns], int]] = {
    "int32 position and value": positions_and_values,
    "XOR, zstd": xor_with_zstd,
    "Gaps and steps in byte planes, zstd": planes_with_zstd,
}


def patterns(weights: optimizer_steps.Weights) -> list[Patterns]:
    return [tensor.view(torch.int16).flatten().numpy() for tensor in weights.values()]


def timed(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(title: str, before: optimizer_steps.Weights, after: optimizer_steps.Weights) -> None:
    pairs = list(zip(patterns(before), patterns(after), strict=True))
    dense = sum(new.nbytes for _, new in pairs)
    changed = sum(np.count_nonzero(old != new) for old, new in pairs) / (dense / 2)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("old", "new", "delta")]
        save_file(before, files[0])
        save_file(after, files[1])
        report = rollcast.diff(*files)
        ours = run([*NATIVE, "delta", f"--before={files[0]}", f"--after={files[1]}"])
    floor = ours["floor"] / ours["bytes"] * dense
    title = f"{title}: {changed:.2%} changed. One copy: {dense / floor / 1e9:.1f} GB/s"
    row = table(title, "Encoding", "times smaller", "making, in copies", "applying", "to a copy")
    for name, size_of in PEERS.items():

        def size(size_of: Callable[[Patterns, Patterns], int] = size_of) -> int:
            return sum(size_of(old, new) for old, new in pairs)

        row(name, f"{dense / size():.1f}", f"{timed(size) / floor:.1f}", "", "")
    ratios = (f"{ours[case] / ours['floor']:.2f}" for case in ("make", "apply", "apply_to_a_copy"))
    row("Rollcast", f"{dense / report.delta_bytes:.1f}", *ratios)


def main() -> None:
    for rate in (1e-6, 3e-6):
        measure(f"Simulated, lr {rate:g}", *optimizer_steps.simulated(rate))
    for rate in (1e-6, 3e-6):
        measure(f"{optimizer_steps.MODEL}, lr {rate:g}", *optimizer_steps.real(rate))


if __name__ == "__main__":
    main()
