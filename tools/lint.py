"""`./dev lint`: formatters and linters on all code, and the type checker on the Python source."""

from __future__ import annotations

import subprocess
import sys

from tools.compile_commands import compilations
from tools.conda_prefix import ROOT, cache_root
from tools.includes import compile_alone
from tools.tidy import are_tidy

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
    ours = [one for one in compilations() if str(one.source) in cpp]
    if not compile_alone(ours):
        failed.append("includes")
    if not are_tidy(ours):
        failed.append("clang-tidy")
    if failed:
        sys.exit(f"dev: lint failed: {', '.join(failed)}")
    print("Lint passed.")
