"""Chooses a runner for a checkpoint, and loads it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ferrule.core import machine
from ferrule.core.errors import StartupError, install_hint
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import Language, load_language
from ferrule.runners.cpu.llama_config import Unimplemented, read_config
from ferrule.runners.cpu.runner import CpuRunner
from ferrule.runners.protocol import Runner

_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # asking PyTorch itself would add seconds to every start


@dataclass(frozen=True)
class Model(Language):
    runner: Runner


def load_model(settings: Settings) -> Model:
    checkpoint = Checkpoint(settings.model)
    reason = _why_torch(checkpoint, settings)
    if reason is None:
        return Model(**vars(load_language(checkpoint, settings)), runner=CpuRunner(checkpoint, settings))
    if settings.runner == "cpu" or settings.kernel or settings.quantization == "int8":
        raise StartupError(f"{reason}, but --runner cpu, --kernel and --quantization int8 rule out the PyTorch runner.")
    if not machine.has_torch():
        raise StartupError(f"{reason}, so it needs the PyTorch runner; {install_hint('torch')}")
    from ferrule.runners.torch.loading import load_runner

    checkpoint.complete(settings.trust_remote_code)
    runner = load_runner(checkpoint, settings)
    language = load_language(checkpoint, settings, runner.vocabulary_size, writes=runner.abilities.pooler is None)
    return Model(**vars(language), runner=runner)


def _why_torch(checkpoint: Checkpoint, settings: Settings) -> str | None:
    if settings.runner in ("torch", "pooling"):
        return f"--runner is {settings.runner}"
    if settings.device not in ("auto", "cpu"):
        return f"--device is {settings.device}"
    if checkpoint.find("modules.json") and settings.runner != "generate":
        return "This is a sentence-transformers model"
    try:
        read_config(checkpoint.config)
    except Unimplemented as lack:
        return str(lack)
    wants_cpu = "cpu" in (settings.runner, settings.device) or settings.kernel or settings.quantization == "int8"
    if not wants_cpu and any(map(os.path.exists, _GPU_FILES)) and machine.has_torch():
        import torch

        return "There is a GPU" if torch.cuda.is_available() else None
    return None
