"""What the runners on PyTorch share: choosing a device, measuring its memory, and living on when that runs out."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
import torch

from ferrule.core import machine
from ferrule.core.errors import StartupError, Unavailable, first_line
from ferrule.core.settings import Settings
from ferrule.core.types import Floats, Json
from ferrule.runners.image_rows import mutual_image_cut_at
from ferrule.runners.protocol import Chunk, StepFailed, embeddings_within
from ferrule.runners.sizing import GPU_SHARERS, CacheCosts, CachePlan, GpuMemory, fit_cache, fit_gpu_cache

logger = logging.getLogger("ferrule")
Rows = TypeVar("Rows", torch.Tensor, Floats)

_TOO_LARGE_FOR_FLOAT16 = ("gemma", "glm4", "t5")
_ROWS_PER_DECODER = 8  # a token, and some that are forced or guessed


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except Exception as error:  # each backend has errors of its own
        raise StartupError(f"--device {name} cannot be used ({first_line(error)}); choose another.") from None


def chosen_dtype(settings: Settings, place: torch.device, config: Json, stored: str) -> str:
    """On a GPU, a type of 16 bits that its tensor cores have and in which the model does not overflow."""
    if settings.dtype != "auto" or place.type != "cuda":
        return settings.dtype.replace("auto", "float32")
    overflows = str(config.get("model_type")).startswith(_TOO_LARGE_FOR_FLOAT16)
    if torch.cuda.get_device_capability(place) < (8, 0):  # no bfloat16
        return "float32" if overflows else "float16"
    return "float16" if stored == "float16" and not overflows else "bfloat16"


def most_step_rows(settings: Settings) -> int:
    """A step can have more, and is then split if it does not fit."""
    return settings.max_num_batched_tokens + _ROWS_PER_DECODER * settings.max_num_seqs


def peak_bytes(place: torch.device, work: Callable[[], object]) -> int:
    """The most that `work` adds to what PyTorch has taken of a GPU. On another device it is not run."""
    if place.type != "cuda":
        return 0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(place)
    before = torch.cuda.memory_reserved(place)
    work()
    return torch.cuda.max_memory_reserved(place) - before


def fit_cache_on(
    place: torch.device, settings: Settings, context: int, costs: CacheCosts, weight_bytes: int, working_bytes: int
) -> CachePlan:
    """What to reserve, and the context, once the weights are loaded."""
    if place.type != "cuda":
        available = machine.available_memory() + weight_bytes
        sharers = settings.data_parallel_size * settings.tensor_parallel_size
        return fit_cache(settings, context, costs, weight_bytes, available, sharers)
    torch.cuda.empty_cache()
    memory = GpuMemory(*torch.cuda.mem_get_info(place), working_bytes, int(os.environ.get(GPU_SHARERS, 1)))
    return fit_gpu_cache(settings, context, costs, weight_bytes, memory)


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's own allocator for GPUs has a type for it."""
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(each in str(error) for each in words)


@contextmanager
def memory_at_launch() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, StepFailed) as error:
        if not is_out_of_memory(error):
            raise
        raise StartupError(
            f"Not enough memory on the device ({first_line(error)}); free some, choose a smaller model, "
            "or lower --max-num-batched-tokens and --gpu-memory-utilization."
        ) from None


@contextmanager
def memory_for_adapter() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise StepFailed("The device has no memory left for this adapter; unload another.") from None


@contextmanager
def failing_one_step(place: torch.device) -> Iterator[None]:
    """A fault costs one step, unless it has left the GPU unusable, in which case waiting for it raises too."""
    try:
        yield
    except Unavailable:  # it has been put into words already
        raise
    except Exception as error:
        if place.type == "cuda":
            torch.cuda.synchronize(place)
        cause = "it ran out of memory" if is_out_of_memory(error) else first_line(error)
        raise StepFailed(f"The model could not compute this step: {cause}") from error


def run_shrinking(
    run: Callable[[Sequence[Chunk]], Rows], chunks: Sequence[Chunk], place: torch.device, may_halve: bool = True
) -> Rows:
    """A part of the step that runs out of memory is halved, down to one token. Ranks must all do that together."""
    results: list[Any] = []
    parts = [chunks]
    with failing_one_step(place):
        while parts:
            part = parts.pop()
            try:
                results.append(run(part))
            except (RuntimeError, MemoryError, StepFailed) as error:
                rows = sum(len(chunk.tokens) for chunk in part)
                if not (may_halve and is_out_of_memory(error) and (halves := _halves(part))):
                    raise
                logger.warning("A step of %d tokens ran out of memory, so it runs in two parts.", rows)
                parts += reversed(halves)
        join = torch.cat if isinstance(results[0], torch.Tensor) else np.concatenate
        return cast(Rows, results[0] if len(results) == 1 else join(results))


def _halves(chunks: Sequence[Chunk]) -> list[Sequence[Chunk]]:
    """A chunk reads only pages that it or those before it fill, so the halves can run in turn. Some have none."""
    if len(chunks) > 1:
        return [chunks[: len(chunks) // 2], chunks[len(chunks) // 2 :]]
    (chunk,) = chunks
    middle = (chunk.start + chunk.end) // 2
    if image := mutual_image_cut_at(chunk.images, middle):
        middle = image.start if image.start > chunk.start else image.end
    if middle in (chunk.start, chunk.end):
        return []
    return [[_within(chunk, chunk.start, middle)], [_within(chunk, middle, chunk.end)]]


def _within(chunk: Chunk, start: int, end: int) -> Chunk:
    return replace(
        chunk,
        tokens=chunk.tokens[start - chunk.start : end - chunk.start],
        start=start,
        wanted=[position for position in chunk.wanted if start <= position < end],
        embeddings=embeddings_within(chunk.embeddings, start, end),
    )
