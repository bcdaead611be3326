"""`rollcast serve` under streaming clients, by sampler, beside llama.cpp's own server."""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

import rollcast
from real_engines import OPENER, RealEngine, folder_of

CONCURRENCY = 32
REQUESTS = 64
PROMPT_TOKENS = 32
OUTPUT_TOKENS = 96
TOTAL_TOKENS = 8192
SAMPLING = {"temperature": 0.7, "top_p": 0.9}
# The same distribution as the others', and the chain that it has when nothing is said.
LLAMA_SAME = {**SAMPLING, "samplers": ["temperature", "top_p"], "cache_prompt": False}
LLAMA_DEFAULT = {**SAMPLING, "cache_prompt": False}


@dataclass
class Contender:
    engine: RealEngine
    settings: dict[str, Any]
    rates: list[float] = field(default_factory=list)
    # For each request, when it was sent and when each of its tokens came.
    timelines: list[list[float]] = field(default_factory=list)
    decode_seconds: float = 0
    sampling_seconds: float = 0

    def stream(self, prompt: list[int]) -> list[float]:
        body = {"prompt": prompt, "max_tokens": OUTPUT_TOKENS, "ignore_eos": True, "stream": True}
        body.update(self.settings, stream_options={"include_usage": True})
        times, written = [time.perf_counter()], 0
        with OPENER.open(f"{self.engine.url}/v1/completions", json.dumps(body).encode()) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    event = json.loads(line[6:])
                    if "usage" in event:
                        written = event["usage"]["completion_tokens"]
                    else:
                        times.append(time.perf_counter())
        if written != OUTPUT_TOKENS:
            raise RuntimeError(
                f"{written} tokens came from {self.engine.url}, with {self.settings}"
            )
        return times

    def decode_totals(self) -> tuple[float, float]:
        """The seconds in decode steps and the sampler's part, which only Rollcast reports."""
        if "cache_prompt" in self.settings:
            return 0, 0
        with OPENER.open(f"{self.engine.url}/metrics") as reply:
            values = dict(line.decode().rsplit(" ", 1) for line in reply)
        step, sampling = (
            float(values[f'rollcast_{name}_seconds_total{{phase="decode"}}'])
            for name in ("step", "sampling")
        )
        return step, sampling

    def run(self, prompts: list[list[int]], *, counted: bool) -> None:
        before = self.decode_totals()
        start = time.perf_counter()
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            timelines = list(pool.map(self.stream, prompts))
        seconds = time.perf_counter() - start
        if counted:
            after = self.decode_totals()
            self.rates.append(len(prompts) * OUTPUT_TOKENS / seconds)
            self.timelines += timelines
            self.decode_seconds += after[0] - before[0]
            self.sampling_seconds += after[1] - before[1]


def ours(model: Path, *flags: object) -> RealEngine:
    command: list[object] = ["rollcast", "serve", "--model", model, "--dtype", "bfloat16"]
    command += ["--max-running-requests", CONCURRENCY, "--max-total-tokens", TOTAL_TOKENS]
    return RealEngine([*command, *flags], "Ready at", {})


def theirs(model: Path, peer: Path, scratch: Path, libraries: Path) -> RealEngine:
    gguf = scratch / "model.gguf"
    convert = [sys.executable, str(peer / "source/convert_hf_to_gguf.py"), str(model)]
    arguments = ["--outtype", "bf16", "--outfile", str(gguf)]
    converted = subprocess.run([*convert, *arguments], capture_output=True, text=True, check=False)
    if converted.returncode != 0:
        sys.exit(converted.stderr)
    command: list[object] = [peer / "bin/llama-server", "--model", gguf, "--offline"]
    command += ["--parallel", CONCURRENCY, "--ctx-size", TOTAL_TOKENS, "--kv-unified"]
    command += ["--threads", rollcast.get_num_threads(), "--threads-http", 2 * CONCURRENCY]
    variables: dict[str, object] = {"LD_LIBRARY_PATH": f"{peer / 'bin'}:{libraries}"}
    return RealEngine([*command, "--cache-ram", 0], "listening on", variables)


def libllama_folder(engine: RealEngine) -> Path:
    maps = Path(f"/proc/{engine.process.pid}/maps").read_text().splitlines()
    return next(Path(line.split(None, 5)[-1]).parent for line in maps if "/libllama.so" in line)


def fresh_prompts(passage: list[int], chance: random.Random) -> list[list[int]]:
    """Prose, after a token of each one's own, so that no cache helps."""
    starts = (chance.randrange(len(passage) - PROMPT_TOKENS) for _ in range(REQUESTS))
    return [[chance.randrange(1000, 30000), *passage[s : s + PROMPT_TOKENS - 1]] for s in starts]


def report(contenders: dict[str, Contender]) -> None:
    print(
        "| Server | Output tokens a second | `cpu` ÷ this | Range of that | TTFT | TPOT | ITL "
        "| ITL p99 | Sampling, of a decode step |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    median = statistics.median
    for name, one in contenders.items():
        gains = [
            own / other for own, other in zip(contenders["`cpu`"].rates, one.rates, strict=True)
        ]
        gaps = [b - a for times in one.timelines for a, b in pairwise(times[1:])]
        seconds = [
            median(times[1] - times[0] for times in one.timelines),
            median((times[-1] - times[1]) / (OUTPUT_TOKENS - 1) for times in one.timelines),
            median(gaps),
            statistics.quantiles(gaps, n=100)[-1],
        ]
        cells = [name, f"{median(one.rates):.0f}", f"{median(gains):.2f}"]
        cells += [f"{min(gains):.2f}-{max(gains):.2f}", *(f"{s * 1e3:.0f}" for s in seconds)]
        share = f"{one.sampling_seconds / one.decode_seconds:.1%}" if one.decode_seconds else ""
        print(f"| {' | '.join(cells)} | {share} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--peer", type=Path, required=True, help="from tools/llama_server.py")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub id"
    )
    parser.add_argument("--rounds", type=int, default=5, help="to take the median of")
    options = parser.parse_args()
    model = folder_of(options.model)
    text = Path(__file__).with_name("passage.txt").read_text()
    passage = AutoTokenizer.from_pretrained(model).encode(text)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fused = stack.enter_context(ours(model))
        sorting = stack.enter_context(ours(model, "--sampling-backend", "reference"))
        invariant = stack.enter_context(ours(model, "--enable-deterministic-inference"))
        peer = stack.enter_context(theirs(model, options.peer, scratch, libllama_folder(fused)))
        contenders = {
            "`cpu`": Contender(fused, SAMPLING),
            "`reference`": Contender(sorting, SAMPLING),
            "`cpu`, deterministic": Contender(invariant, SAMPLING),
            "llama.cpp": Contender(peer, LLAMA_SAME),
            "llama.cpp, after its default top-k 40": Contender(peer, LLAMA_DEFAULT),
            "`cpu`, greedy (the floor)": Contender(fused, {"temperature": 0}),
        }
        chance = random.Random(0)
        for turn in range(options.rounds + 1):
            for contender in contenders.values():
                prompts = fresh_prompts(passage, chance)
                contender.run(prompts if turn > 0 else prompts[:4], counted=turn > 0)
    print(f"{options.model}, {CONCURRENCY} clients; times are medians, in ms\n")
    report(contenders)


if __name__ == "__main__":
    main()
