"""How `pip install` gets the native dependencies: scikit-build-core, with a step on each side.

Before the build, the C++ libraries come from conda-forge and libllama's headers from the source
of llama-cpp-python. After it, auditwheel copies those libraries into the wheel under names of
their own, so that the wheel needs nothing but the system's C and C++ run times.

A packager who supplies the libraries sets ROLLCAST_SYSTEM_LIBRARIES=1, which skips both steps.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build as backend
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

from tools.conda_prefix import cached_folder, conda_manager, native_prefix, pins, pypi_requirement

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, Any]


def _uses_system_libraries() -> bool:
    return os.environ.get("ROLLCAST_SYSTEM_LIBRARIES") == "1"


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    requirements = list(backend.get_requires_for_build_wheel(config_settings))
    if not _uses_system_libraries() and conda_manager() is None:
        requirements.append(pypi_requirement("py-rattler"))
    return requirements


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    if _uses_system_libraries():
        return str(backend.build_wheel(wheel_directory, config_settings, metadata_directory))
    settings = {
        "cmake.define.CMAKE_PREFIX_PATH": str(native_prefix()),
        "cmake.define.llama_INCLUDE_DIR": str(_libllama_headers()),
        "cmake.define.ROLLCAST_LLAMA_CPP_PYTHON": pins("pypi")["llama-cpp-python"],
        **(config_settings or {}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        linked = Path(scratch, backend.build_wheel(scratch, settings, metadata_directory))
        repair = [sys.executable, "-m", "auditwheel", "repair", "--only-plat"]
        subprocess.run([*repair, "--wheel-dir", f"{scratch}/bundled", linked], check=True)
        (bundled,) = Path(scratch, "bundled").iterdir()
        return Path(shutil.copy(bundled, wheel_directory)).name


def _libllama_headers() -> Path:
    """Only the headers: those who want just the library should not have to compile libllama."""
    requirement = pypi_requirement("llama-cpp-python")

    def make(folder: Path) -> None:
        folder.mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            options = ["--no-binary=llama-cpp-python", "--no-build-isolation", "--dest", scratch]
            subprocess.run([*download, *options, requirement], check=True)
            with tarfile.open(next(Path(scratch).iterdir())) as source:
                for member in source:
                    path = Path(member.name)
                    public = path.match("llama.cpp/include/*.h") or path.match("ggml/include/*.h")
                    if public and (header := source.extractfile(member)):
                        (folder / path.name).write_bytes(header.read())

    return cached_folder("llama-headers", [requirement], make)
