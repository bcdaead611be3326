"""What nvcc made of the kernels. A spill of registers fails the build itself."""

import re
import shutil
from pathlib import Path

import pytest

from rollcast import _core

KERNELS = Path(_core.__file__).parent / "lib/rollcast_sampling.fatbin"


@pytest.fixture(scope="module")
def ptx():
    if not KERNELS.exists() and not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    return re.search(rb"\.version \d[^\0]+", KERNELS.read_bytes()).group().decode()


@pytest.fixture(scope="module")
def instructions(ptx):
    return set(re.findall(r"^\s*(?:@!?%\w+ )?([a-z][\w.]+)\s", ptx, re.MULTILINE))


def matching(instructions, pattern):
    return {name for name in instructions if re.search(pattern, name)}


def test_no_arithmetic_is_approximate_flushed_or_left_free_to_fuse(instructions):
    assert {"fma.rn.f32", "div.rn.f32", "mul.rn.f32", "cvt.rni.u64.f32"} <= instructions
    assert matching(instructions, r"\.(approx|ftz|full)\b|^(add|sub|mul|mad)\.f32|f64") == set()


def test_atomics_are_of_integers_and_within_a_block(instructions):
    atomics = matching(instructions, r"^(atom|red)\.")
    assert atomics
    assert atomics == matching(atomics, r"\.shared\..*\.u32$")


def test_four_blocks_of_finish_fit_on_an_sm(ptx):
    kernel = ptx[ptx.index(".entry rollcast_finish") :]
    # The assembler holds the registers to this. sm_90 has 228 KiB, and takes 1 for each block.
    assert int(re.search(r"\.minnctapersm (\d+)", kernel)[1]) >= 4
    assert 4 * (int(re.search(r"\.shared .*\[(\d+)\]", kernel)[1]) + 1024) <= 228 * 1024
