"""The checks at launch: each kernel against plain PyTorch, on this device and with this model's shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ferrule.core.errors import StartupError, first_line
from ferrule.core.types import Floats
from ferrule.families.protocol import Unimplemented
from ferrule.model.abilities import LowRank
from ferrule.runners.devices import is_out_of_memory
from ferrule.runners.gpu import sampling, twins
from ferrule.runners.gpu.plan import plan_step
from ferrule.runners.gpu.program import Program
from ferrule.runners.picking import Draw
from ferrule.runners.protocol import PAGE_SIZE, Chunk

_TOLERANCE = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 4e-2}  # of a row's length
_CHECKED_ROWS = (7, 71, 523)  # the interpreter takes only the first
_LONG_START = 300  # far enough for the keys to be split
_PROBE = -1  # the number of an adapter that only the check has


class Mismatch(Exception):
    """The message names a kernel, and what is wrong with it."""


class _Compared:
    """Stands in for the kernels. Each twin gets the same inputs as its kernel, so errors do not add up."""

    def __init__(self, kernels: Any) -> None:
        self._kernels = kernels

    def __getattr__(self, name: str) -> Callable[..., None]:
        def run(out: Tensor, *arguments: Any, **options: Any) -> None:
            expected = out.clone()
            getattr(twins, name)(expected, *arguments, **options)
            try:
                getattr(self._kernels, name)(out, *arguments, **options)
            except Exception as error:  # from Triton, its assembler, or the C compiler that builds its launcher
                if is_out_of_memory(error):
                    raise
                raise Mismatch(f"the kernel {name} did not compile or start: {_root_cause(error)}") from None
            with blamed_for_device_faults(f"the kernel {name}"):
                _require_close(f"the kernel {name}", out, expected)

        return run


@contextmanager
def blamed_for_device_faults(what: str) -> Iterator[None]:
    """After a stray read or write, CUDA refuses all that this process asks, so no other runner can take over."""
    try:
        yield
    except torch.AcceleratorError as error:
        if is_out_of_memory(error):
            raise
        raise StartupError(
            f"The GPU failed in {what} at launch ({first_line(error)}); start again with --runner torch."
        ) from None


def check_kernels(program: Program, context: int) -> None:
    """Runs a ragged step for each size of tile, so no later step has a kernel to compile. It replaces the pages."""
    device, kernels = program.device, program.device.kernels
    device.kernels = _Compared(kernels)
    try:
        for rows in _CHECKED_ROWS[: None if device.is_gpu else 1]:
            chunks = ragged_chunks(rows, context)
            program.reserve_pages(chunks[-1].pages[-1] + 1)
            noise = torch.Generator(device.place).manual_seed(0)
            for pages in program.cache.values():
                pages.normal_(generator=noise)
            states = program.run(plan_step(chunks, (), program.busy_tiles))
        if hasattr(program.recorded, "head_matrix"):  # an encoder picks nothing
            logits = program.logits(states[:2])
            mask = np.random.default_rng(0).integers(0, 1 << 32, -(-logits.shape[1] // 32), np.uint32)
            draws = [Draw(1, 40, 0.9, 0, (1 << 64) - 1), Draw(1, 0, 1, 0, 1)]
            sampling.pick(device, logits, draws, [mask, None])
    except Mismatch as mismatch:
        raise Unimplemented(f"The GPU runner failed its check at launch ({mismatch})") from None
    finally:
        device.kernels = kernels


def check_graphs(program: Program, context: int, buckets: Sequence[int]) -> None:
    """A replay must give what the same plan gives without a graph. It writes to the first pages.

    It compares only at the end, so that ranks make the same sums whatever one of them finds.
    """
    graphs, page_count, results = program.graphs, min(map(len, program.cache.values())), []
    if program.pool:
        program.add_adapter(_PROBE, _random_updates(program.recorded.adaptable))
    for rows in buckets:
        length = min(rows, context, page_count * PAGE_SIZE)
        tokens = [token % len(program.recorded.head_matrix) for token in range(1, length + 1)]
        chunk = Chunk(tokens, 0, range(-(-length // PAGE_SIZE)), range(length))
        plan = plan_step([chunk], [rows], program.busy_tiles)
        for each in [plan, plan._replace(adapters={_PROBE: plan.wanted[::2]})] if program.pool else [plan]:
            program.graphs = None
            expected = program.run(each)
            program.graphs = graphs
            results.append((f"the graph of {rows} rows", program.run(each), expected))
    if program.pool:
        program.drop_adapter(_PROBE)
    for result in results:
        _require_close(*result)


def _random_updates(shapes: Mapping[str, tuple[int, int]]) -> dict[str, LowRank]:
    def noise(*shape: int) -> Floats:
        return np.random.default_rng(0).normal(0, max(shape) ** -0.5, shape).astype(np.float32)

    return {module: LowRank(noise(1, inputs), noise(outputs, 1)) for module, (outputs, inputs) in shapes.items()}


def ragged_chunks(rows: int, context: int) -> list[Chunk]:
    """A token far into its sequence, a few further in another, and prompts for the rest."""
    spans = [(min(_LONG_START, context - 1), 1), (min(21, max(0, context - 3)), min(3, context))]
    spans += [(0, min(context, rows - first)) for first in range(4, rows, context)]
    free, chunks = count(), []
    for start, length in spans:
        pages = list(islice(free, -(-(start + length) // PAGE_SIZE)))
        chunks.append(Chunk([each % 13 for each in range(length)], start, pages, [start + length - 1]))
    return chunks


def _root_cause(error: BaseException) -> str:
    """Triton's own errors start by quoting the source, and keep their message apart."""
    while error.__cause__:
        error = error.__cause__
    return first_line(Exception(getattr(error, "error_message", None) or error))


def _require_close(what: str, found: Tensor, expected: Tensor) -> None:
    is_finite = expected.isfinite()
    ours, theirs = (each.float().where(is_finite, 0).flatten(1).double() for each in (found, expected))
    error = float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1).clamp(min=1e-6)).max())
    if not error <= _TOLERANCE[found.dtype] or not torch.equal(found.isfinite(), is_finite):
        raise Mismatch(f"{what} differs from plain PyTorch by {error:.1%}")
