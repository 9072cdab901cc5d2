"""For child processes that work on what a caller sent."""

from __future__ import annotations

import resource
from contextlib import suppress
from pathlib import Path


def limit_memory(more_bytes: int) -> None:
    """Beyond what this process holds already."""
    with suppress(OSError, ValueError):  # only Linux has this file, and honours this limit
        limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + more_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
