import shutil
from pathlib import Path

import pytest

from stranger import ROOT, Stranger, emptied_build_folder


@pytest.fixture(scope="session")
def user(tmp_path_factory):
    """A stranger who has installed what another made with `./dev wheel`, without the extra."""
    builder = Stranger(tmp_path_factory.mktemp("builder"))
    said = builder.output_of(
        "python",
        ROOT / "dev",
        "wheel",
        builder.home / "dist",
        SKBUILD_BUILD_DIR=emptied_build_folder("wheel"),
        CMAKE_CXX_COMPILER_LAUNCHER=shutil.which("ccache"),
    )
    user = Stranger(tmp_path_factory.mktemp("user"))
    user.output_of("pip", "install", Path(said.strip()))
    (user.package,) = user.venv.glob("lib/*/site-packages/rollcast")
    return user
