"""How the build `dev` compiles each source, whether or not CMake joined it with others."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tools.environment import BUILD


@dataclass(frozen=True)
class Compilation:
    source: Path
    command: tuple[str, ...]  # Without its input and output.
    is_joined: bool


def compilations(build: Path = BUILD) -> list[Compilation]:
    found = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        command = tuple(words[: words.index("-o")])
        file = Path(entry["file"])
        is_joined = file.parent.name == "Unity"
        sources = re.findall(r'#include "(.*)"', file.read_text()) if is_joined else [file]
        found += [Compilation(Path(source), command, is_joined) for source in sources]
    return found
