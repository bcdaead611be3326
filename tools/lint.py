"""`./dev lint`: formatters and linters on all code, and the type checker on the Python source."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.conda_prefix import ROOT, cache_root
from tools.environment import BUILD, cores

SOURCE_FOLDERS = ("include", "src", "python", "tests", "benchmarks", "examples")


def lint(*, fix: bool) -> None:
    cpp = [
        str(path)
        for folder in SOURCE_FOLDERS
        for pattern in ("*.h", "*.cpp", "*.cu", "*.cxx")
        for path in (ROOT / folder).rglob(pattern)
    ]
    commands = [
        ["clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]), *cpp],
        ["ruff", "format", "--quiet", *([] if fix else ["--diff"])],
        ["ruff", "check", "--quiet", *(["--fix"] if fix else [])],
        ["shellcheck", ".ci/run", "tools/gpu_bundle.sh"],
        ["mypy", "--cache-dir", str(cache_root() / "mypy")],
    ]
    failed = [c[0] for c in commands if subprocess.run(c, cwd=ROOT, check=False).returncode != 0]
    units = json.loads((BUILD / "compile_commands.json").read_text())
    ours = [unit for unit in units if unit["file"] in cpp]
    with ThreadPoolExecutor(cores()) as pool:
        if not all(list(pool.map(_is_tidy, ours))):
            failed.append("clang-tidy")
    if failed:
        sys.exit(f"dev: lint failed: {', '.join(failed)}")
    print(f"Lint passed; clang-tidy covered {len(ours)} translation units.")


def _is_tidy(unit: dict[str, str]) -> bool:
    """Runs clang-tidy, unless it has already passed these very inputs: it takes minutes in all."""
    passed = cache_root() / "clang-tidy" / _digest_of_inputs(unit)
    if passed.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(BUILD), *_toolchain_flags(), unit["file"]]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    passed.parent.mkdir(exist_ok=True)
    passed.touch()
    return True


def _digest_of_inputs(unit: dict[str, str]) -> str:
    """The command names the pinned environment, which stands for clang-tidy and others' headers."""
    compiler = shlex.split(unit["command"])
    output = compiler.index("-o")
    rule = subprocess.check_output(
        [*compiler[:output], "-MM", unit["file"]], cwd=unit["directory"], text=True
    )
    sources = [Path(name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    settings = [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", Path(__file__)]
    digest = hashlib.sha256(unit["command"].replace(str(ROOT), "").encode())
    for path in [*settings, *sources]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _toolchain_flags() -> list[str]:
    """Has clang read the same headers as the environment's GCC."""

    def ask(question: str) -> str:
        return subprocess.check_output([os.environ["CXX"], question], text=True).strip()

    flags = [
        f"--gcc-install-dir={Path(ask('-print-libgcc-file-name')).parent}",
        f"--sysroot={ask('-print-sysroot')}",
        f"-idirafter{Path(os.environ['CXX']).parents[1] / 'include'}",
    ]
    return [f"--extra-arg={flag}" for flag in flags]
