"""How many cores and how much memory this process may really use."""

from __future__ import annotations

import importlib.util
import math
import mmap
import os
import resource
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from ferrule.core.topology import working_cores

CGROUP_ROOT = Path("/sys/fs/cgroup")
_HUGE_PAGE = 2 << 20
_THREADS_ADDRESSES = 1 << 30  # for the stacks and malloc arenas of threads that have yet to start


def usable_cores() -> int:
    """Physical cores within the affinity mask and the cgroup's quota: hyperthreads share the vector units."""
    limits = [len(working_cores()) or psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    quotas = [_numbers(group / "cpu.max") for group in _cgroups()]
    quotas.append(_numbers(CGROUP_ROOT / "cpu/cpu.cfs_quota_us") + _numbers(CGROUP_ROOT / "cpu/cpu.cfs_period_us"))
    return min(limits + [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2])


def share_of_cores(rank: int, count: int, threads: int) -> list[int]:
    """The processors of one of `count` equal shares of the cores, or none if the shares would be too small."""
    cores = working_cores()
    nodes = [list(node) for _, node in groupby(cores, attrgetter("node"))]
    if nodes and count % len(nodes) == 0 and min(map(len, nodes)) >= count // len(nodes) * threads:
        cores, rank, count = nodes[rank % len(nodes)], rank // len(nodes), count // len(nodes)  # it stays on one node
    each = len(cores) // count
    own = cores[rank * each : (rank + 1) * each]
    return [processor for core in own for processor in core.processors] if each >= threads else []


def available_memory() -> int:
    files = [group / "memory.max" for group in _cgroups()] + [CGROUP_ROOT / "memory/memory.limit_in_bytes"]
    # A group's usage counts page cache, which is given up on demand, so take off this process alone.
    used, (addresses, _) = psutil.Process().memory_info(), resource.getrlimit(resource.RLIMIT_AS)
    limits = [psutil.virtual_memory().available, *(n - used.rss for file in files for n in _numbers(file))]
    if addresses != resource.RLIM_INFINITY:  # under `ulimit -v`, pages count even while they are untouched
        limits.append(addresses - used.vms - _THREADS_ADDRESSES)
    return max(0, min(limits))


def reserve(size: int) -> NDArray[np.uint8]:
    """Zeroed memory that costs nothing until it is touched, in huge pages where the system grants them."""
    region = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(AttributeError, OSError):
        region.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(region, np.uint8)
    start = -memory.ctypes.data % _HUGE_PAGE
    return memory[start : start + size]


def _cgroups() -> list[Path]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                return [CGROUP_ROOT / group for group in (own, *own.parents)]
    return [CGROUP_ROOT]


def _numbers(path: Path) -> list[int]:
    """The numbers in a cgroup file, less the "max" and -1 that mean no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []


def has_torch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
