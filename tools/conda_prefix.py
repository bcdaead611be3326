"""Makes conda-forge prefixes from dependencies.ini, outside the checkout and without root.

This runs before any environment exists, so it uses only the standard library of Python 3.9.
"""

from __future__ import annotations

import configparser
import fcntl
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def pins(section: str) -> dict[str, str]:
    """The versions in one section of dependencies.ini, by package name."""
    parser = configparser.ConfigParser()
    parser.read(ROOT / "dependencies.ini", encoding="utf-8")
    return dict(parser[section])


def conda_specs(*sections: str) -> list[str]:
    return [f"{name}={version}" for section in sections for name, version in pins(section).items()]


def pypi_requirement(name: str) -> str:
    return f"{name}=={pins('pypi')[name]}"


def pypi_requirements(section: str) -> list[str]:
    return [f"{name}=={version}" for name, version in pins(section).items()]


def cache_root() -> Path:
    if chosen := os.environ.get("ROLLCAST_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollcast"


def cached_folder(name: str, inputs: Iterable[str], make: Callable[[Path], None]) -> Path:
    """The folder that `make` builds from `inputs`, built once even if several processes ask."""
    digest = hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:12]
    folder = cache_root() / f"{name}-{digest}"
    finished = folder / ".finished"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            print(f"Setting up {folder}; this happens once.", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            finished.touch()
    return folder


def conda_prefix(name: str, specs: list[str]) -> Path:
    """A prefix that holds `specs`."""
    return cached_folder(name, specs, lambda prefix: install(prefix, specs))


def native_prefix() -> Path:
    """The libraries that an installation bundles, with their licences."""
    specs = conda_specs("native")

    def make(prefix: Path) -> None:
        install(prefix, specs)
        _keep_licences(prefix)

    return cached_folder("native", specs, make)


def conda_manager() -> str | None:
    return next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)


def install(prefix: Path, specs: list[str], platform: str | None = None) -> None:
    """`platform` is a name of conda's, such as linux-aarch64; by default, this machine's."""
    variables = os.environ | ({"CONDA_SUBDIR": platform} if platform else {})
    if manager := conda_manager():
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = [manager, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel]
        subprocess.run([*command, *specs], env=variables, check=True, stdout=sys.stderr)
        return
    script = Path(__file__).with_name("rattler_install.py")
    command = [_python_with_rattler(), str(script), str(prefix), *specs]
    subprocess.run(command, env=variables, check=True)


def _keep_licences(prefix: Path) -> None:
    """conda leaves them in its own cache, and cmake/install.cmake ships them with the libraries."""
    for path in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(path.read_bytes())
        texts = Path(record["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, prefix / "licences" / record["name"])


def _python_with_rattler() -> str:
    if importlib.util.find_spec("rattler"):
        return sys.executable
    requirement = pypi_requirement("py-rattler")

    def make(venv: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", requirement], check=True)

    return str(cached_folder("rattler", [requirement, sys.version], make) / "bin/python")


if __name__ == "__main__":  # CMake asks for the libraries in this way.
    print(native_prefix())
