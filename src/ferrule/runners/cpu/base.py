"""What the CPU runners share: a kernel on its threads, and weights that are packed or found in their cache."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import nullcontext

from ferrule import _native
from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.model.tensors.source import TensorSource
from ferrule.runners.cpu.formats import choose_formats
from ferrule.runners.cpu.formats.dense import Dense
from ferrule.runners.cpu.weight_cache import LEAST_BYTES, WeightCache
from ferrule.runners.cpu.weights import Weights

logger = logging.getLogger("ferrule")

_FAST_IN_INTEGERS = ("amx", "avx512", "avxvnni", "avx512bw", "avx2")


class CpuBase:
    page_size = _native.LANES
    most_sequences = sys.maxsize
    device = "cpu"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.kernel = settings.kernel or _default_kernel()
        if self.kernel not in _native.kernels():
            raise StartupError(f"--kernel is {self.kernel!r}; this processor runs {', '.join(_native.kernels())}.")
        self.threads = settings.threads or machine.usable_cores()
        self._processor = _native.Processor(self.kernel, self.threads)

    def packed_bytes(self, source: TensorSource) -> int:
        """The most that these tensors would take. It reads none of them."""
        self._open_weights(source)
        return self._weights.most_bytes

    def _open_weights(self, source: TensorSource) -> None:
        self._files = source.files
        self._weights = Weights(source.tensors, self._processor, choose_formats(self._settings, self.kernel))
        self.quantization = self._weights.main_format.quantization
        self.kv_cache_dtype = self._settings.kv_cache_dtype.replace("auto", self._default_kv_dtype())

    def _default_kv_dtype(self) -> str:
        """Keys and values are rounded to whole numbers where the weights are."""
        if self.kernel in _FAST_IN_INTEGERS and not isinstance(self._weights.main_format, Dense):
            return "k16v8"
        return "float32" if self._settings.dtype == "float32" else "float16"

    def _pack_weights(self, config: Json, record: Callable[[], None]) -> None:
        """`record` makes the program, and asks for each weight on the way. It is called more than once."""
        weights, shares = self._weights, self._settings.data_parallel_size > 1
        saves_time = weights.main_format.worth_caching and weights.most_bytes >= LEAST_BYTES
        caches = self._settings.weight_cache and (shares or saves_time)
        cache = WeightCache(self._files, [config, weights.layout])
        with weights.unpacked():  # a tensor that is missing or misshapen is named before any memory is taken
            record()
        for _ in range(1 + (caches and shares)):  # what has just been packed is then mapped, like the others' copy
            with weights.through(cache, self.threads, shares) if caches else nullcontext():
                record()
            if weights.was_cached:
                break
        self.weight_bytes = weights.used_bytes


def _default_kernel() -> str:
    name, mismatches = _native.default_kernel()
    for mismatch in mismatches:
        logger.warning(
            "A kernel failed its check at launch (%s), so %s runs instead. Please report this.", mismatch, name
        )
    return name
