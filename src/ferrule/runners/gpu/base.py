"""What the GPU runners share: a device, and a program on it whose kernels have been checked."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.families.protocol import Architecture, EncoderArchitecture, Unimplemented
from ferrule.model.tensors.source import TensorSource
from ferrule.runners import devices
from ferrule.runners.gpu import check, twins
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.program import Program
from ferrule.runners.gpu.weights import Weights
from ferrule.runners.protocol import PAGE_SIZE


class GpuBase:
    """Raises Unimplemented if a kernel fails its check."""

    page_size = PAGE_SIZE
    most_sequences = sys.maxsize
    efficient_rows = 256
    quantization = "none"

    def __init__(
        self,
        architecture: Architecture | EncoderArchitecture,
        config: Json,
        source: TensorSource,
        settings: Settings,
        context: int,
    ) -> None:
        self.vocabulary_size = architecture.vocabulary_size
        self.kernel = settings.kernel or "triton"
        place = devices.choose_device(settings.device)
        self._device, self.device = Device(place, _kernels(self.kernel, place)), str(place)
        self.threads = settings.threads or 1  # the host only launches work
        torch.set_num_threads(self.threads)
        dtype = devices.chosen_dtype(settings, place, config, source.main_dtype)
        self.kv_cache_dtype = settings.kv_cache_dtype.replace("auto", dtype)
        with self._device.in_use(), devices.memory_at_launch():
            self._weights = Weights(source, place, getattr(torch, dtype))
            kv_dtype = getattr(torch, self.kv_cache_dtype)
            self._program = Program(architecture, self._weights, self._device, kv_dtype, context)
            if self.kernel == "triton":
                check.check_kernels(self._program, context)
        self.weight_bytes = self._weights.used_bytes


def _kernels(name: str, place: torch.device) -> Any:
    if name == "torch":
        return twins
    if name != "triton":
        raise StartupError(f"--kernel is {name!r}; the GPU runner has triton and torch.")
    import triton

    from ferrule.runners.gpu import kernels

    if place.type != "cuda" and not triton.knobs.runtime.interpret:
        raise Unimplemented(f"The GPU runner's kernels cannot run on {place.type}")
    return kernels
