"""Tells which models the GPU runner takes. It imports PyTorch only for one that it does."""

from __future__ import annotations

import importlib.util
from typing import Any

from ferrule.core.errors import StartupError, install_hint
from ferrule.core.setting_spec import Unstated
from ferrule.core.settings import Settings
from ferrule.families.protocol import Architecture, EncoderArchitecture, Recurrent, Unimplemented
from ferrule.families.registry import read_architecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.runners.protocol import Runner


def gpu_architecture(checkpoint: Checkpoint, settings: Settings) -> Architecture | EncoderArchitecture:
    """Raises Unimplemented, with the reason, where another runner should serve instead."""
    if settings.quantization == "int8":
        raise StartupError("--quantization is int8, which the GPU runner lacks; leave one of the two out.")
    if checkpoint.is_gguf:
        raise Unimplemented("The GPU runner does not read GGUF")
    if checkpoint.needs_cpu_runner:
        raise Unimplemented("The GPU runner lacks this model's head")
    try:
        architecture = read_architecture(checkpoint.config)
    except Unimplemented as lack:
        raise Unimplemented(str(lack).replace("CPU runner", "GPU runner")) from None
    if isinstance(architecture, EncoderArchitecture):
        if settings.runner == "generate" or settings.tensor_parallel_size > 1:
            raise Unimplemented("It is an encoder")
    elif settings.runner == "pooling" or (checkpoint.find("modules.json") and settings.runner != "generate"):
        raise Unimplemented("The GPU runner does not pool with a decoder")
    if any(isinstance(state, Recurrent) for state in architecture.layer_states):
        raise Unimplemented("The GPU runner has no recurrent layers")
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        raise Unimplemented(f"The GPU runner needs PyTorch and Triton ({install_hint('gpu')})")
    return architecture


def where_unstated(settings: Settings, **defaults: int) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if isinstance(getattr(settings, name), Unstated)}


def load_runner(architecture: Architecture | EncoderArchitecture, checkpoint: Checkpoint, settings: Settings) -> Runner:
    from ferrule.runners.gpu.pooler import GpuPoolingRunner
    from ferrule.runners.gpu.runner import GpuRunner

    if isinstance(architecture, EncoderArchitecture):
        return GpuPoolingRunner(architecture, checkpoint, settings)
    return GpuRunner(architecture, checkpoint.config, open_tensors(checkpoint), settings)
