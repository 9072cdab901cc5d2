"""What a device can do at most, as measured, and a workload's share of that."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from benchmarks.gpu_models import Shape

_REPEATS = 10
_DECODERS = {"decode1": 1, "decode16": 16}


class Limits(NamedTuple):
    bytes_per_second: float
    operations_per_second: float
    weight_bytes: int  # of one weight

    def share(self, workload: str, tokens_per_second: float, shape: Shape) -> str:
        """Only the weights count: a step reads each once, and a prompt's token multiplies by each and adds."""
        if workload == "prefill":
            return f"{2 * shape.layer_weights * tokens_per_second / self.operations_per_second:.0%} of arithmetic"
        if workload in _DECODERS:
            step_bytes = (shape.layer_weights + shape.vocabulary * shape.hidden) * self.weight_bytes
            return f"{step_bytes * tokens_per_second / _DECODERS[workload] / self.bytes_per_second:.0%} of bandwidth"
        return ""


def measure_limits(device: str, dtype: str, side: int) -> Limits:
    """From a large copy, counting what is read and what is written, and the product of two square matrices."""

    def seconds(work: Callable[[], torch.Tensor]) -> float:
        work()[0, 0].item()
        began = time.perf_counter()
        for _ in range(_REPEATS):
            result = work()
        result[0, 0].item()  # waits for the device
        return (time.perf_counter() - began) / _REPEATS

    source, target = torch.randn(2, 8 * side, side, device=device, dtype=getattr(torch, dtype))
    copying = seconds(lambda: target.copy_(source))
    multiplying = seconds(lambda: source[:side] @ source[-side:].T)
    return Limits(2 * source.nbytes / copying, 2 * side**3 / multiplying, source.element_size())
