"""The device that a runner computes on."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_INTERPRETED_PROCESSORS = 2


class Device:
    """A GPU, or the CPU in its place, where Triton's interpreter or the twins run."""

    def __init__(self, place: torch.device, kernels: Any) -> None:
        self.place = place
        self.kernels = kernels  # the module `kernels`, or one with the same functions
        self.is_gpu = place.type == "cuda"
        self.processors: int = (
            torch.cuda.get_device_properties(place).multi_processor_count if self.is_gpu else _INTERPRETED_PROCESSORS
        )
        self._lock = threading.RLock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Triton launches on the thread's current device, and its interpreter takes one thread at a time."""
        with self._lock, torch.inference_mode(), torch.cuda.device(self.place) if self.is_gpu else nullcontext():
            yield

    def staged(self, values: NDArray[Any]) -> Tensor:
        """A copy from pinned memory does not make the host wait for the work that is ahead of it."""
        tensor = torch.from_numpy(values)
        return tensor.pin_memory() if self.is_gpu and values.size else tensor

    def upload(self, values: NDArray[Any]) -> Tensor:
        return self.staged(values).to(self.place, non_blocking=True)

    def wait(self) -> None:
        if self.is_gpu:
            torch.cuda.synchronize(self.place)
