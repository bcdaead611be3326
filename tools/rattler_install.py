"""`rattler_install.py PREFIX SPEC...`: installs from conda-forge where there is no conda."""

import asyncio
import os
import sys

from rattler import Platform, VirtualPackage, install, solve


async def main(prefix: str, specs: list[str]) -> None:
    platform = Platform(os.environ.get("CONDA_SUBDIR") or str(Platform.current()))
    records = await solve(
        ["conda-forge"],
        specs,
        platforms=[platform, Platform("noarch")],
        virtual_packages=VirtualPackage.detect(),
    )
    await install(
        records, target_prefix=prefix, platform=platform, show_progress=sys.stderr.isatty()
    )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
    # rattler's threads can still be calling into Python while the interpreter shuts down.
    os._exit(0)
