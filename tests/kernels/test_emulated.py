"""Instruction sets that this machine may lack, under the comparison with the portable twin that a launch makes."""

import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

HERE = Path(__file__).with_name("emulated")
CSRC = Path(__file__).parents[2] / "csrc"


def build(folder, compiler, sources):
    """`sources` has each file's own flags. Unoptimised code builds in a fraction of the time."""
    common = [*compiler, "-std=c++20", "-ffp-contract=off", f"-I{CSRC}"]
    sources = {HERE / "choose.cpp": [], "runtime/twin_check.cpp": [], "isa/portable.cpp": [], **sources}

    def compiled(source):
        out = folder / f"{Path(source).stem}.o"
        subprocess.run([*common, *sources[source], "-c", CSRC / source, "-o", out], check=True)
        return out

    with ThreadPoolExecutor(2) as pool:
        subprocess.run([*common, *pool.map(compiled, sources), "-o", folder / "choose"], check=True)
    return folder / "choose"


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler and QEMU",
)
def test_each_arm_processor_gets_its_best_kernels_under_qemu(tmp_path):
    sources = {
        "runtime/dispatch.cpp": ["-DFERRULE_DOTPROD", "-DFERRULE_I8MM"],
        "isa/neon.cpp": [],
        "isa/dotprod.cpp": ["-march=armv8.2-a+dotprod"],
        "isa/i8mm.cpp": ["-march=armv8.2-a+dotprod+i8mm"],
    }
    compiler = ["aarch64-linux-gnu-g++", "-static", "-Wall", "-Wextra", "-Werror", "-DFERRULE_COMPACT="]
    program = build(tmp_path, compiler, sources)
    for cpu, name in {"cortex-a72": "neon", "neoverse-n1": "dotprod", "max": "i8mm"}.items():
        assert subprocess.check_output(["qemu-aarch64", "-cpu", cpu, program], text=True) == f"chose {name}\n"


@pytest.mark.skipif(not Path("/usr/include/simde").is_dir(), reason="needs SIMDe")
def test_x86_kernels_pass_through_simde_and_a_broken_one_is_passed_over(tmp_path):
    names = ["amx", "avx512", "avx512bw", "avxvnni"]
    flags = [f"-I{HERE}", "-Wno-psabi", "-DFERRULE_COMPACT", "-DSIMDE_NO_INLINE"]
    program = build(tmp_path, ["g++"], {f"isa/{name}.cpp": flags for name in names})
    *chosen, mismatch, fallback = subprocess.check_output([program], text=True).splitlines()
    assert chosen == [f"chose {name}" for name in names]
    assert re.fullmatch(r"broken: a matmul in q4_0 gave \S+ for \S+", mismatch) and fallback == "chose avxvnni"
