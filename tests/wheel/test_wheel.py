"""`pip install` into a clean virtual environment, with the system's own compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    ours = ("CC", "CXX", "CMAKE_PREFIX_PATH", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    if not shutil.which("c++", path=env["PATH"]):
        pytest.skip("this machine has no C++ compiler of its own")

    def run(*command, **variables):
        return subprocess.run(
            command, cwd=venv, env={**env, **variables}, capture_output=True, text=True, check=False
        )

    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    # A fixed build folder lets ccache, the one tool that is borrowed, make later runs quick.
    build = ROOT / "build/wheel"
    shutil.rmtree(build, ignore_errors=True)
    installed = run(
        "pip",
        "install",
        ROOT,
        SKBUILD_BUILD_DIR=str(build),
        CMAKE_CXX_COMPILER_LAUNCHER=shutil.which("ccache"),
    )
    assert installed.returncode == 0, installed.stdout + installed.stderr
    run.venv = venv
    return run


def test_the_library_works_with_only_its_own_libraries(run):
    script = """
import numpy, rollcast
print(rollcast.sample(numpy.array([0, 99, 0], "f")).tokens)
print(open("/proc/self/maps").read())
"""
    token, *maps = run("python", "-c", script).stdout.splitlines()
    assert token == "1"
    bundled = {line.split()[-1] for line in maps if "libzmq" in line or "libhwy" in line}
    assert bundled
    assert all(Path(path).is_relative_to(run.venv) for path in bundled)


def test_the_engines_find_their_plug_ins(run):
    script = """
from importlib.metadata import entry_points
for group in ("sglang.srt.plugins", "vllm.general_plugins"):
    print(*(point.load().__module__ for point in entry_points(group=group)))
"""
    result = run("python", "-c", script)
    assert result.stdout == "rollcast.engines.sglang\nrollcast.engines.vllm\n", result.stderr


def test_without_the_extra_the_server_says_what_to_install(run):
    result = run("rollcast", "serve", "--model", ".")
    assert result.returncode == 1
    assert 'pip install "rollcast[serve]"' in result.stderr


def test_with_llama_cpp_python_the_demo_runs(run):
    # The development environment's copy stands in for the extra, which takes minutes to compile.
    llama_cpp_python = os.environ["CMAKE_PREFIX_PATH"].split(os.pathsep)[-1]
    libraries = str(Path(sys.prefix, "lib"))  # That copy needs its compiler's C++ run time.
    result = run("rollcast", "demo", PYTHONPATH=llama_cpp_python, LD_LIBRARY_PATH=libraries)
    assert result.returncode == 0, result.stderr
    assert "weight version  trained" in result.stdout


def test_the_second_distribution_provides_checkpoint_engines_name(run, tmp_path):
    # Beside the development environment, which has the torch that it would otherwise download.
    source = ROOT / "python/checkpoint-engine"
    installed = run("pip", "install", "--no-deps", f"--target={tmp_path}", source)
    assert installed.returncode == 0, installed.stderr
    script = "from checkpoint_engine.ps import ParameterServer as P; print(P.__module__)"
    result = run(sys.executable, "-c", script, PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}")
    assert result.stdout == "rollcast.parameter_server\n", result.stderr
