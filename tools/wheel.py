"""`./dev wheel`: what `pip install` builds, kept as a file.

It does not use the development environment, whose compiler would make the wheel need a newer C++
run time than most systems have.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.conda_prefix import ROOT


def make_wheel(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch]
        subprocess.run([*pip, str(ROOT)], check=True, stdout=sys.stderr)
        (wheel,) = Path(scratch).iterdir()
        return Path(shutil.copy(wheel, folder))
