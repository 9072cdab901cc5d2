"""Changes what lies behind memory from `machine.reserve`, while other threads read it. Only Linux can."""

from __future__ import annotations

import ctypes
import mmap
import sys
from ctypes import c_int, c_long, c_size_t, c_void_p

import numpy as np
from numpy.typing import NDArray

_MAP_FIXED = 0x10
_MOVE_AND_LEAVE_EMPTY = 0x7  # MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, since Linux 5.7

_libc = ctypes.CDLL(None)
if sys.platform == "linux":
    _libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
    _libc.mremap.argtypes = c_void_p, c_size_t, c_size_t, c_int, c_void_p
    _libc.mmap.restype = _libc.mremap.restype = c_void_p


def show_file(region: NDArray[np.uint8], descriptor: int) -> bool:
    """Makes these whole pages a private view of the file's start, if `move_pages` will be able to end that."""
    source, target = (np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8) for _ in range(2))
    if not move_pages(source, target):
        return False
    address, access = region.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
    return bool(_libc.mmap(address, len(region), access, mmap.MAP_PRIVATE | _MAP_FIXED, descriptor, 0) == address)


def move_pages(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> bool:
    """Puts the source's pages in place of the target's, at once. The source then reads as zeros."""
    size, address = len(target), target.ctypes.data
    is_linux = sys.platform == "linux"
    return is_linux and _libc.mremap(source.ctypes.data, size, size, _MOVE_AND_LEAVE_EMPTY, address) == address
