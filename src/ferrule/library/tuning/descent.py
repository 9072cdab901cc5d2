"""The loop that trains any model within a number of steps and a deadline."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from ferrule.core import machine
from ferrule.core.errors import StartupError, first_line
from ferrule.core.settings import Settings
from ferrule.library.tuning.limits import Limits

T = TypeVar("T")

_LOGGED_EVERY_SECONDS = 30
_SETTLING = 0.03  # of the time; the first steps are slow, and would make each run differ


def descend(
    optimizer: torch.optim.Optimizer,
    batches: Iterable[T],
    backward: Callable[[T], float],
    planned: int,
    warm_up: float,
    limits: Limits,
) -> int:
    """Gives the steps that it took. `backward` adds a batch's gradients, and gives its loss."""
    rates = [group["lr"] for group in optimizer.param_groups]
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    steps, progress, started = 0, 0.0, time.monotonic()
    with _progress_bar(limits.shows_progress) as bar:
        for batch in batches:
            if progress >= 1 or limits.stop.is_set():
                break
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * min((progress + 0.01) / warm_up, 1, 1 - progress)
            loss = _checked(backward, batch)
            torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            steps, spent = steps + 1, time.monotonic() - started
            # Whichever runs out first, the steps or the time, the learning rate has come down to zero by then.
            timed = spent * (1 + 1 / steps) / max(limits.deadline - started, 1e-3)
            progress = min(1, max(steps / planned, timed if timed > _SETTLING else 0))
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update(progress - bar.n)
    return steps


def placement(settings: Settings) -> tuple[str, torch.dtype]:
    """The device, and the fastest type there. Where bfloat16 is only emulated, it is slower."""
    torch.set_num_threads(settings.threads or machine.usable_cores())
    device = settings.device.replace("auto", "cuda" if torch.cuda.is_available() else "cpu")
    if device.startswith("cuda"):
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        abilities = torch.cpu.get_capabilities()
        is_native = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return device, torch.bfloat16 if is_native else torch.float32


def _checked(backward: Callable[[T], float], batch: T) -> float:
    try:
        loss = backward(batch)
    except torch.OutOfMemoryError as error:
        raise StartupError(
            f"Training ran out of memory ({first_line(error)}); use shorter examples or a smaller model."
        ) from None
    if not math.isfinite(loss):
        raise StartupError("Training diverged: its loss is not finite.")
    return loss


def _progress_bar(is_shown: bool) -> tqdm[Any]:
    pause = 0.2 if os.isatty(2) else _LOGGED_EVERY_SECONDS
    form = "Training: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
    return tqdm(total=1, bar_format=form, smoothing=0, mininterval=pause, maxinterval=pause, disable=not is_shown)
