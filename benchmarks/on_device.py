"""Times a 7 GB update on a CUDA GPU, beside its floor and its peer. It needs 26 GB there."""

import argparse
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CASES = {
    "registered": "registered",
    "on_device": "from the GPU's tensors, kept there",
    "through_host": "from the GPU's tensors, through the host",
    "first": "the first time",
}


def run(*command: str) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output(command).splitlines()[-1])
    return result


def main(options: list[str]) -> None:
    native = run("bench_updates", "on-device", *options)
    print(f"{native['bytes'] / 1e9:.1f} GB into a worker on one {native['model']}\n")
    print("| Case | seconds | times the floor |\n|---|--:|--:|")

    def show(who: str, result: dict[str, Any], cases: dict[str, str]) -> None:
        for case in filter(result.__contains__, cases):
            ratio = result[case] / native["floor"]
            print(f"| {who}, {cases[case]} | {result[case]:.3f} | {ratio:.2f} |", flush=True)

    show("One copy", native, {"floor": "from pinned memory (the floor)"})
    show("Rollcast in C++", native, CASES)
    script = str(Path(__file__).with_name("device_peers.py"))
    for library, needs in (("rollcast", "torch"), ("checkpoint-engine", "checkpoint_engine")):
        if find_spec("torch") and find_spec(needs):
            show(f"{library} with torch", run(sys.executable, script, library, *options), CASES)
        else:
            print(f"| {library} with torch is not installed | | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only rehearses the script")
    parser.add_argument("--layers", type=int, default=12, help="each is half a gigabyte")
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    main([f"--{name}={value}" for name, value in vars(parser.parse_args()).items()])
