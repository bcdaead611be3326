"""Checks that sources include what they use, where the build `dev` compiles a folder as one unit.

There a file sees its neighbours' headers. Compiling every file again would cost most of what
joining them saved, so this takes the ones that changed last.
"""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor

from tools.compile_commands import Compilation
from tools.conda_prefix import ROOT
from tools.environment import cores

_RECENT_SOURCES = 20


def compile_alone(compilations: list[Compilation]) -> bool:
    joined = {one.source: one for one in compilations if one.is_joined}
    if not joined:
        return True
    log = ["git", "log", "--max-count=200", "--format=", "--name-only", "--", "*.cpp"]
    changed = dict.fromkeys(subprocess.check_output(log, cwd=ROOT, text=True).splitlines())
    recent = [joined[ROOT / name] for name in changed if ROOT / name in joined][:_RECENT_SOURCES]
    with ThreadPoolExecutor(cores()) as pool:
        return all(list(pool.map(_compiles, recent)))


def _compiles(one: Compilation) -> bool:
    command = [*one.command, "-fsyntax-only", str(one.source)]
    return subprocess.run(command, check=False).returncode == 0
