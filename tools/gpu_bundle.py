"""`./dev gpu-bundle`: the CUDA tests and benchmarks, with all that they need but the driver."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tools.conda_prefix import ROOT
from tools.environment import BUILD

LIMIT_BYTES = 50_000_000

_BUILT = {
    "bin/rollcast_tests": "tests/rollcast_tests",
    "bin/bench_updates": "bin/bench_updates",
    "bin/rollcast": "python/rollcast/bin/rollcast",
}
_BENCHMARKS = ("on_device", "device_peers", "gpu_sampling", "logits", "torch_samplers")
_KERNELS = "rollcast_sampling.fatbin"
_SOURCES = {
    "run": "tools/gpu_bundle.sh",
    "tests/engines.py": "tests/python/engines.py",
    "tests/processes.py": "tests/python/processes.py",
    **{f"benchmarks/{name}.py": f"benchmarks/{name}.py" for name in _BENCHMARKS},
}
_C_LIBRARY = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|resolv|rt))\.so")


def make_bundle(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    unwanted = shutil.ignore_patterns("__pycache__", "bin", "lib")
    shutil.copytree(BUILD / "python/rollcast", folder / "python/rollcast", ignore=unwanted)
    shutil.copytree(ROOT / "tests/hardware", folder / "tests", ignore=unwanted)
    files = {name: BUILD / path for name, path in _BUILT.items()}
    for program in [*files.values(), *(BUILD / "python/rollcast").glob("_core.*.so")]:
        files |= {f"lib/{name}": path for name, path in _libraries_of(program).items()}
    binaries = [folder / name for name in files]
    for name, path in {**files, **{n: ROOT / p for n, p in _SOURCES.items()}}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(path, folder / name)
    subprocess.run(["strip", "--strip-unneeded", *binaries], check=True)
    if (kernels := BUILD / "python/rollcast/lib" / _KERNELS).exists():
        shutil.copy(kernels, folder / "lib")
    else:
        print("dev: without nvcc, the bundle has no sampling kernels", file=sys.stderr)
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    if size > LIMIT_BYTES:
        sys.exit(f"dev: the bundle has {size} bytes, and its limit is {LIMIT_BYTES}")
    return folder


def _libraries_of(program: Path) -> dict[str, Path]:
    found = re.findall(r"(\S+) => (/.+) \(0x", subprocess.check_output(["ldd", program], text=True))
    return {name: Path(path) for name, path in found if not _C_LIBRARY.match(Path(name).name)}
