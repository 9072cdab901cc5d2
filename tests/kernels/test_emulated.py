"""Instruction sets that this machine may lack, against the portable twin."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).with_name("emulated")
CSRC = Path(__file__).parents[2] / "csrc"


def check(tmp_path, name, compiler, runner=()):
    sources = [HERE / "twin_check.cpp", CSRC / "isa/portable.cpp", CSRC / f"isa/{name}.cpp"]
    flags = ["-std=c++20", "-O1", "-ffp-contract=off", f"-DTESTED=k{name.title()}", f"-I{CSRC}"]
    subprocess.run([*compiler, *flags, *sources, "-o", tmp_path / "check"], check=True)
    report = subprocess.run([*runner, tmp_path / "check"], capture_output=True, text=True).stdout
    assert re.fullmatch(rf"{name}: \d{{5,}} values compared, 0 wrong\n", report)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler and QEMU",
)
@pytest.mark.full
def test_neon_under_qemu(tmp_path):
    check(tmp_path, "neon", ["aarch64-linux-gnu-g++", "-static", "-Wall", "-Wextra", "-Werror"], ["qemu-aarch64"])


@pytest.mark.skipif(not Path("/usr/include/simde").is_dir(), reason="needs SIMDe")
@pytest.mark.full
def test_avx512_through_simde(tmp_path):
    check(tmp_path, "avx512", ["g++", f"-I{HERE}", "-Wno-psabi", "-DFERRULE_INLINE=inline"])
