"""What `./dev test arm` builds and runs with. The preset `arm` names these folders:

tools/        the cross compiler, with its system root, and qemu
target/       aarch64 builds of the libraries, beside the headers that every other build uses
googletest/   GoogleTest for aarch64
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.conda_prefix import cached_folder, conda_specs, install, native_prefix
from tools.environment import cores


def arm_prefix() -> Path:
    def make(prefix: Path) -> None:
        install(prefix / "tools", conda_specs("arm"))
        compilers = prefix / "tools/bin/aarch64-conda-linux-gnu"
        _install_libraries(prefix / "target", compilers)
        _install_googletest(prefix / "googletest", compilers)

    return cached_folder("arm", conda_specs("arm", "arm-libraries", "native"), make)


def _install_libraries(target: Path, compilers: Path) -> None:
    install(target, conda_specs("arm-libraries"), "linux-aarch64")
    # Highway's vector code is all in its headers, so these decide what the suite has tested.
    shutil.rmtree(target / "include")
    for folder in ("include", "share/cmake"):
        shutil.copytree(native_prefix() / folder, target / folder, dirs_exist_ok=True)
    # xxHash's header is also its source.
    options = ["-O2", "-shared", "-fPIC", "-DXXH_STATIC_LINKING_ONLY", "-DXXH_IMPLEMENTATION"]
    files = ["-xc", target / "include/xxhash.h", "-o", target / "lib/libxxhash.so"]
    _run(f"{compilers}-gcc", *options, "-Wl,-soname,libxxhash.so", *files)


def _install_googletest(prefix: Path, compilers: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = _unpack_debian_package("googletest", Path(scratch)) / "usr/src/googletest"
        build = Path(scratch, "build")
        settings = {
            "C_COMPILER": f"{compilers}-gcc",
            "CXX_COMPILER": f"{compilers}-g++",
            "CXX_STANDARD": 20,
            "INSTALL_LIBDIR": "lib",
            "INSTALL_MESSAGE": "NEVER",
            "INSTALL_PREFIX": prefix,
            "POLICY_VERSION_MINIMUM": "3.10",
            "SYSTEM_NAME": "Linux",
        }
        defines = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        _run("cmake", "-S", source, "-B", build, "-GNinja", "--log-level=ERROR", *defines)
        _run("cmake", "--build", build, "--target", "install", "--parallel", cores())


def _unpack_debian_package(name: str, scratch: Path) -> Path:
    """From the system's own sources, with private lists, so that it needs no root."""
    if not shutil.which("apt-get"):
        sys.exit(f"dev: the suite `arm` takes {name} from Debian or Ubuntu, and found no apt-get")
    (scratch / "partial").mkdir()
    options = [f"Dir::State::Lists={scratch}", f"Dir::Cache={scratch}", "APT::Sandbox::User=root"]
    apt = ["apt-get", "-qq", *(f"-o={option}" for option in options)]
    # It fails if any one source does, and the download may not need that one.
    subprocess.run([*apt, "update"], check=False, stdout=sys.stderr)
    subprocess.run([*apt, "download", name], cwd=scratch, check=True, stdout=sys.stderr)
    _run("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch / name)
    return scratch / name


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
