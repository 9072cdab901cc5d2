"""Keeps packed weights on disk, so that a later start only has to read them."""

from __future__ import annotations

import fcntl
import hashlib
import json
import logging
import mmap
import os
import re
import shutil
import tempfile
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs.unix import Unix

from ferrule.core import machine
from ferrule.core.remapping import move_pages, show_file

logger = logging.getLogger("ferrule")

LAYOUT_VERSION = 2  # of the panels in csrc/formats/, and of the order in which a family asks for its matrices
LEAST_BYTES = 32 << 20  # less than this packs as fast as it reads
_MOST_BYTES = 20 << 30  # in the folder, beside the newest file
_CHUNK_BYTES = 4 << 20
_SECONDS_MAPPED = 1.5  # the rest of the start, and a request that is already waiting, have the cores first


def _folder() -> Path:
    try:
        return Path(os.environ.get("FERRULE_CACHE_DIR") or Unix("ferrule").user_cache_dir) / "weights"
    except RuntimeError:  # a user without a home has no cache, as if it could not be written
        return Path(os.devnull)


def _identity(path: Path) -> object:
    """The hub names a file by its hash. Hashing any other would take longer than packing it."""
    real, status = path.resolve(), path.stat()
    if re.fullmatch("[0-9a-f]{64}", real.name):
        return real.name, status.st_size
    return str(real), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


class WeightCache:
    """A file is the packed region, and then a CRC-32 for each chunk of it."""

    def __init__(self, sources: Sequence[Path], config: object) -> None:
        key = json.dumps([LAYOUT_VERSION, [_identity(path) for path in sources], config], sort_keys=True)
        self._path = _folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.packed"
        _remove_abandoned(self._path.parent)

    def restore(self, region: NDArray[np.uint8], threads: int) -> bool:
        """A start need not wait for a copy, so the region shows the file at first. `_settle` copies it later."""

        def read(start: int) -> int:
            chunk = region[start : start + _CHUNK_BYTES].data
            if start >= len(shown):
                os.preadv(file.fileno(), [chunk], start)
            return zlib.crc32(chunk)

        try:
            with self._path.open("rb") as file, ThreadPoolExecutor(threads) as pool:
                size = os.fstat(file.fileno()).st_size
                length = int.from_bytes(os.pread(file.fileno(), 8, max(0, size - 8)), "little")
                region = region[:length]
                shown = region[: len(region) - len(region) % _CHUNK_BYTES]
                if not (0 < len(shown) <= size and show_file(shown, file.fileno())):
                    shown = region[:0]
                sums = list(pool.map(read, range(0, len(region), _CHUNK_BYTES)))
                if length and os.pread(file.fileno(), 4 * len(sums) + 9, len(region)) == _trailer(sums, len(region)):
                    if len(shown):
                        settling = threading.Timer(_SECONDS_MAPPED, _settle, [shown, os.dup(file.fileno()), sums])
                        settling.daemon = True
                        settling.start()
                    return True
        except OSError:
            return False
        logger.warning("The cached weights in %s are damaged, so they are packed again.", self._path)
        return False

    def mapped(self) -> NDArray[np.uint8] | None:
        """For replicas, which then share one copy. A file here is only ever replaced, never rewritten."""
        try:
            with self._path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return None
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        region = np.frombuffer(mapping, np.uint8)[: int.from_bytes(mapping[-8:], "little")]
        return region if len(region) and mapping[len(region) :] == _trailer(_sums(region), len(region)) else None

    def save(self, region: NDArray[np.uint8]) -> None:
        folder, sums = self._path.parent, _sums(region)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._make_room()
            if shutil.disk_usage(folder).free < 2 * len(region):
                return
            with tempfile.NamedTemporaryFile(dir=folder, prefix="tmp", suffix=".packed", delete=False) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    file.write(region.data)
                    file.write(_trailer(sums, len(region)))
                    file.flush()
                    os.replace(file.name, self._path)
                finally:
                    Path(file.name).unlink(missing_ok=True)
        except OSError as error:
            logger.warning("Packed weights are not cached (%s); set FERRULE_CACHE_DIR, or --no-weight-cache.", error)

    def _make_room(self) -> None:
        kept = 0
        for path in sorted(self._path.parent.glob("*.packed"), key=lambda path: -path.stat().st_atime):
            if (kept := kept + path.stat().st_size) > _MOST_BYTES:
                path.unlink()


def _remove_abandoned(folder: Path) -> None:
    """The files that a killed process was writing. One that is still being written is locked."""
    for path in folder.glob("tmp*.packed"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _settle(region: NDArray[np.uint8], descriptor: int, sums: list[int]) -> None:
    """A mapped file may get no huge pages, and the system may drop its pages while the model is idle."""
    with suppress(OSError), open(descriptor, "rb"):
        chunk = machine.reserve(_CHUNK_BYTES)
        for start, expected in zip(range(0, len(region), _CHUNK_BYTES), sums, strict=False):
            os.preadv(descriptor, [chunk.data], start)
            if zlib.crc32(chunk.data) != expected or not move_pages(chunk, region[start : start + _CHUNK_BYTES]):
                return


def _sums(region: NDArray[np.uint8]) -> list[int]:
    return [zlib.crc32(region[start : start + _CHUNK_BYTES].data) for start in range(0, len(region), _CHUNK_BYTES)]


def _trailer(sums: list[int], length: int) -> bytes:
    return np.array(sums, "<u4").tobytes() + length.to_bytes(8, "little")
