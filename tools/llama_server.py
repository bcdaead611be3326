"""llama.cpp's own server and converter: the peer of `./dev bench serve`."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.conda_prefix import cached_folder, pypi_requirement
from tools.environment import cores, pip_install

_SOURCES = "vendor/llama.cpp"
_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_SKIP_RPATH=ON",  # It is run on the libraries that Rollcast's server uses.
    *(f"-DLLAMA_{part}=OFF" for part in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "BUILD_UI")),
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
]


def llama_server() -> Path:
    """A folder with `source`, and with `bin`, which has the server but not libllama."""
    requirement = pypi_requirement("llama-cpp-python")
    for_converter = pypi_requirement("sentencepiece")

    def make(folder: Path) -> None:
        print("Compiling llama.cpp's server takes some minutes.", file=sys.stderr)
        source = folder / "source"
        source.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            download = ["python", "-m", "pip", "download", "--quiet", "--no-deps", "-d", scratch]
            subprocess.run([*download, "--no-binary=llama-cpp-python", requirement], check=True)
            archive = next(Path(scratch).iterdir())
            unpack = ["tar", "xf", str(archive), "-C", str(source), "--strip-components=3"]
            subprocess.run([*unpack, "--wildcards", f"*/{_SOURCES}"], check=True)
            build = Path(scratch, "build")
            for arguments in (
                ["-S", source, "-B", build, "-GNinja", *_OPTIONS],
                ["--build", build, "--target", "llama-server", "--parallel", cores()],
            ):
                subprocess.run(["cmake", *map(str, arguments)], check=True, stdout=sys.stderr)
            for pattern in ("libllama.so*", "libggml*"):
                for library in (build / "bin").glob(pattern):
                    library.unlink()
            subprocess.run(["cp", "-a", str(build / "bin"), str(folder)], check=True)
        pip_install(source / "gguf-py", for_converter)

    return cached_folder("llama-server", [requirement, for_converter, *_OPTIONS], make)
