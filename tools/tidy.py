"""clang-tidy on what the build `dev` compiles, a folder at a time.

Most of its time on one file goes to the headers, so the files of a folder are joined. They are
pasted together and not included, since several checks and warnings look only at the main file.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tools.compile_commands import Compilation
from tools.conda_prefix import ROOT, cache_root
from tools.environment import BUILD, cores

# Private names differ within each folder under these, since cmake/unity.cmake joins them too.
_JOINABLE = (ROOT / "src", ROOT / "python", ROOT / "tests/cpp")
_GCC_ONLY = ("-Wno-subobject-linkage", "--param=")  # From cmake/unity.cmake and tests/fibers.
_SETTINGS = (".clang-tidy", "tests/.clang-tidy")


@dataclass(frozen=True)
class _Unit:
    """Sources of one folder that are compiled with the same command."""

    command: tuple[str, ...]  # Without its input and output.
    sources: list[Path]


def are_tidy(compilations: list[Compilation], scratch: Path = BUILD / "tidy") -> bool:
    """Prints what is found in these sources, and in their headers."""
    shutil.rmtree(scratch, ignore_errors=True)
    for name in _SETTINGS:  # clang-tidy looks for them above the file that it is given.
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, scratch / name)
    units = _units(compilations)
    units.sort(key=lambda unit: -sum(path.stat().st_size for path in unit.sources))
    with ThreadPoolExecutor(cores()) as pool:
        passed = list(pool.map(lambda unit: _is_tidy(unit, scratch), units))
    print(f"clang-tidy covered {len(compilations)} files.")
    return all(passed)


def _units(compilations: list[Compilation]) -> list[_Unit]:
    groups = defaultdict(list)
    for one in compilations:
        joinable = any(map(one.source.is_relative_to, _JOINABLE))
        place = one.source.parent if joinable and not _includes_itself(one.source) else one.source
        groups[one.command, place].append(one.source)
    return [_Unit(command, sorted(sources)) for (command, _), sources in groups.items()]


def _includes_itself(source: Path) -> bool:
    return "HWY_TARGET_INCLUDE" in source.read_text()


def _is_tidy(unit: _Unit, scratch: Path) -> bool:
    """Runs clang-tidy, unless it has already passed these very inputs: it takes minutes in all."""
    main, origins = unit.sources[0], []
    flags = [flag for flag in unit.command[1:] if not flag.startswith(_GCC_ONLY)]
    flags.append(f"-iquote{main.parent}")
    if len(unit.sources) > 1:
        digest = hashlib.sha256(repr(unit).encode()).hexdigest()[:12]
        main = scratch / main.parent.relative_to(ROOT) / f"{digest}.cpp"
        origins = _join(unit.sources, main)
    passed = cache_root() / "clang-tidy" / _digest_of_inputs([unit.command[0], *flags], main)
    if passed.exists():
        return True
    command = ["clang-tidy", "--quiet", str(main), "--", *flags, *_toolchain_flags()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        found = result.stdout or result.stderr
        if origins:
            found = re.sub(
                rf"{re.escape(str(main))}:(\d+)", lambda m: origins[int(m[1]) - 1], found
            )
        print(found, flush=True)
        return False
    passed.parent.mkdir(exist_ok=True)
    passed.touch()
    return True


def _join(sources: list[Path], joined: Path) -> list[str]:
    """Returns the file and the line that each line came from."""
    lines: list[str] = []
    origins = []
    for source in sources:
        # Only an include that one file repeats is a finding.
        included = {line for line in lines if line.startswith("#include")}
        for number, line in enumerate(source.read_text().splitlines(), 1):
            lines.append("" if line in included else line)
            origins.append(f"{source}:{number}")
    joined.parent.mkdir(parents=True, exist_ok=True)
    joined.write_text("\n".join(lines) + "\n")
    return origins


def _digest_of_inputs(command: list[str], main: Path) -> str:
    """The command names the pinned environment, which stands for clang-tidy and others' headers."""
    rule = subprocess.check_output([*command, "-MM", main], text=True)
    sources = [Path(name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]
    digest = hashlib.sha256(shlex.join(command).replace(str(ROOT), "").encode())
    for path in [*(ROOT / name for name in _SETTINGS), Path(__file__), *sources]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _toolchain_flags() -> list[str]:
    """Has clang read the same headers as the environment's GCC."""

    def ask(question: str) -> str:
        return subprocess.check_output([os.environ["CXX"], question], text=True).strip()

    return [
        f"--gcc-install-dir={Path(ask('-print-libgcc-file-name')).parent}",
        f"--sysroot={ask('-print-sysroot')}",
        f"-idirafter{Path(os.environ['CXX']).parents[1] / 'include'}",
    ]
