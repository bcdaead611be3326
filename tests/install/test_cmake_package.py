"""An outside project finds an installation with find_package(rollcast), and runs."""

import shutil

import pytest

from manual import blocks_of
from stranger import ROOT, Stranger, emptied_build_folder, mapped_libraries

pytestmark = pytest.mark.timeout(2400)

CMAKE = shutil.which("cmake")
NINJA = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"]


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Stranger(tmp_path_factory.mktemp("stranger"))


@pytest.fixture(scope="module")
def installation(stranger):
    """It has been moved since, and its build folder is gone."""
    build = emptied_build_folder("installed")
    launcher = f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache')}"
    # ccache cannot keep the CUDA kernels, and the wheel builds and installs them by the same rules.
    stranger.output_of(CMAKE, "-S", ROOT, "-B", build, *NINJA, launcher, "-DROLLCAST_NVCC=OFF")
    stranger.output_of(CMAKE, "--build", build)
    stranger.output_of(CMAKE, "--install", build, "--prefix", stranger.home / "first")
    shutil.rmtree(build)
    return (stranger.home / "first").rename(stranger.home / "moved")


@pytest.fixture(params=["cmake --install", "wheel"])
def prefix(request):
    if request.param == "wheel":
        return request.getfixturevalue("user").package
    return request.getfixturevalue("installation")


def configure(stranger, project, prefix, *, version="0.1"):
    """The project is the manual's, with the toy engine of examples/ as a second program."""
    blocks = dict(blocks_of(ROOT / "docs/cpp.md"))
    engine = f"""
add_executable(engine "{ROOT}/examples/embedded_worker.cpp")
target_link_libraries(engine PRIVATE rollcast::rollcast)
"""
    (project / "CMakeLists.txt").write_text(blocks["cmake"].replace("0.1", version) + engine)
    (project / "main.cpp").write_text(blocks["cpp"])
    folders = ["-S", project, "-B", project / "build"]
    return stranger.run(CMAKE, *folders, *NINJA, f"-Drollcast_ROOT={prefix}")


def test_a_project_builds_and_runs_with_nothing_but_the_prefix(stranger, prefix, tmp_path):
    configured = configure(stranger, tmp_path, prefix)
    assert configured.returncode == 0, configured.stderr
    stranger.output_of(CMAKE, "--build", tmp_path / "build")
    assert stranger.output_of(tmp_path / "build/app") == "token 1, one of 1 kept\n"
    assert stranger.output_of(tmp_path / "build/engine") == "before: 0\nafter: 10\n"

    loaded = mapped_libraries(stranger.output_of("/usr/bin/ldd", tmp_path / "build/app"))
    ours = {path for path in loaded if not str(path).startswith(("/lib", "/usr/lib"))}
    assert any("libzmq" in path.name for path in ours)
    assert [path for path in ours if not path.is_relative_to(prefix.parent.resolve())] == []


def test_what_is_bundled_comes_with_its_licence(prefix):
    texts = prefix / "share/rollcast/licences"
    assert "Mozilla Public License" in (texts / "zeromq/LICENSE").read_text()
    assert "LESSER GENERAL PUBLIC LICENSE" in (texts / "keyutils/LICENCE.LGPL").read_text()
    assert (texts / "nanobind/LICENSE").exists() == any(prefix.glob("_core.*"))


def test_a_project_that_needs_a_later_release_is_refused(stranger, installation, tmp_path):
    configured = configure(stranger, tmp_path, installation, version="99")
    assert 'requested version "99"' in " ".join(configured.stderr.split())


def test_the_program_is_installed_and_says_how_to_get_the_server(stranger, installation):
    assert stranger.output_of(installation / "bin/rollcast", "devices").startswith("cpu")
    result = stranger.run(installation / "bin/rollcast", "serve", "--model", ".")
    assert "this build has no server" in result.stderr
    result = stranger.run(
        installation / "bin/rollcast", "update", "--checkpoint-path=a/b", ROLLCAST_PYTHON="python"
    )
    assert "did not give it: No module named 'huggingface_hub'" in result.stderr
