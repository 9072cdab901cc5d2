"""The physical cores that this process may run on, as Linux describes them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

DEVICES = Path("/sys/devices")


class Core(NamedTuple):
    node: int  # of NUMA
    processors: list[int]  # its hyperthreads


def working_cores() -> list[Core]:
    """By node. It is empty where the system does not tell.

    Every operation waits for its slowest thread, so efficiency cores count only where they are most of the machine.
    """
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    nodes = {
        processor: int(folder.name.removeprefix("node"))
        for folder in DEVICES.glob("system/node/node[0-9]*")
        for processor in _numbers(folder / "cpulist")
    }
    by_first_sibling: dict[int, Core] = {}
    for processor in allowed:
        first = min(_numbers(_folder(processor) / "topology/thread_siblings_list"), default=processor)
        by_first_sibling.setdefault(first, Core(nodes.get(processor, 0), [])).processors.append(processor)
    cores, efficient = sorted(by_first_sibling.values()), _efficient(allowed)
    fast = [core for core in cores if core.processors[0] not in efficient]
    return fast if 3 * len(fast) >= len(cores) else cores


def _efficient(processors: list[int]) -> set[int]:
    """Intel lists them. Arm gives each processor's speed."""
    speeds = {each: max(_numbers(_folder(each) / "cpu_capacity"), default=0) for each in processors}
    best = max(speeds.values(), default=0)
    return {*_numbers(DEVICES / "cpu_atom/cpus"), *(each for each, speed in speeds.items() if 0 < 2 * speed < best)}


def _folder(processor: int) -> Path:
    return DEVICES / f"system/cpu/cpu{processor}"


def _numbers(path: Path) -> list[int]:
    """From a list such as 0-3,8."""
    try:
        spans = [span.split("-") for span in path.read_text().replace(",", " ").split()]
        return [number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]
    except (OSError, ValueError):
        return []
