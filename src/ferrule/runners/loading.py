"""Chooses a runner for a checkpoint, and loads it."""

from __future__ import annotations

import gc
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ferrule.core import machine
from ferrule.core.errors import StartupError, install_hint
from ferrule.core.settings import GPU_BATCHED_TOKENS, GPU_SEQUENCES, Settings
from ferrule.families.protocol import Architecture, EncoderArchitecture, Recurrent, Unimplemented
from ferrule.families.registry import read_architecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.formats import check_parser_settings
from ferrule.model.language import Language, load_language
from ferrule.model.opening import open_checkpoint
from ferrule.runners.cpu.pooler import CpuPoolingRunner
from ferrule.runners.cpu.runner import CpuRunner
from ferrule.runners.gpu import loading as gpu
from ferrule.runners.parallel.shares import splittable_decoder
from ferrule.runners.protocol import Runner, cache_bytes
from ferrule.runners.vision import vision_of

if TYPE_CHECKING:
    from ferrule.runners.parallel.rank import Loader
    from ferrule.runners.parallel.runner import SplitRunner

logger = logging.getLogger("ferrule")

_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # asking PyTorch itself would add seconds to every start


@dataclass(frozen=True)
class Model(Language):
    runner: Runner
    ranks: SplitRunner | None = None  # the runner again, if it has processes to watch and to close
    limits: Mapping[str, Any] = field(default_factory=dict)  # the runner's own defaults, in place of some settings


def load_model(settings: Settings) -> Model:
    tries_gpu = wants_gpu_runner(settings)
    checkpoint, settings = open_model(settings)
    model = (_load_for_gpu if tries_gpu else _load_without_gpu_runner)(checkpoint, settings)
    if not (model.ranks or model.runner.abilities.pooler):
        model.runner.abilities = replace(model.runner.abilities, vision=vision_of(checkpoint, settings, model.runner))
    if settings.show_pages and not model.runner.abilities.vision:
        raise StartupError(f"--show-pages needs a model that takes images, and {settings.model} does not.")
    return model


def wants_gpu_runner(settings: Settings) -> bool:
    if settings.runner not in ("auto", "generate", "pooling") or _rules_out_torch(settings):
        return settings.runner == "gpu"
    return uses_gpu(settings.device)


def uses_gpu(device: object) -> bool:
    return str(device).startswith("cuda") or (device == "auto" and _has_gpu())


def without_gpu_runner(settings: Settings) -> Settings:
    return replace(settings, runner="auto", kernel=None) if settings.runner == "gpu" else settings


def _load_for_gpu(checkpoint: Checkpoint, settings: Settings) -> Model:
    try:
        return _load_on_gpu_runner(gpu.gpu_architecture(checkpoint, settings), checkpoint, settings)
    except Unimplemented as lack:
        reason = str(lack).rstrip(".")
    gc.collect()  # the next runner needs the memory of any weights that were loaded
    model = _load_without_gpu_runner(checkpoint, without_gpu_runner(settings))
    name = "PyTorch" if model.runner.kernel == "torch" else "CPU"
    logger.warning("%s, so the %s runner serves this model instead.", reason, name)
    return model


def _load_on_gpu_runner(
    architecture: Architecture | EncoderArchitecture, checkpoint: Checkpoint, settings: Settings
) -> Model:
    limits = gpu.where_unstated(settings, max_num_seqs=GPU_SEQUENCES, max_num_batched_tokens=GPU_BATCHED_TOKENS)
    settings = replace(settings, **limits)
    if settings.tensor_parallel_size > 1:
        model = _load_split(checkpoint, settings, on_gpu_runner=True)
    else:
        language = _language_for(architecture, checkpoint, settings)
        model = Model(**vars(language), runner=gpu.load_runner(architecture, checkpoint, settings))
    # A GPU's pages take their memory whether or not they hold anything.
    return replace(model, limits=limits | gpu.where_unstated(settings, prefix_cache_bytes=cache_bytes(model.runner)))


def _load_without_gpu_runner(checkpoint: Checkpoint, settings: Settings) -> Model:
    if settings.tensor_parallel_size > 1:
        return _load_split(checkpoint, settings, on_gpu_runner=False)
    try:
        with in_its_own_words(checkpoint):
            return _load_for_cpu(cpu_architecture(checkpoint, settings), checkpoint, settings)
    except Unimplemented as lack:
        reason = str(lack)
    require_torch(settings, reason)
    return _load_with_torch(checkpoint, settings)


def open_model(settings: Settings) -> tuple[Checkpoint, Settings]:
    """A GGUF file stays on the CPU, with its values as they are stored, unless the user says otherwise."""
    check_parser_settings(settings)
    checkpoint = open_checkpoint(settings.model, settings.revision)
    if checkpoint.needs_cpu_runner:
        return checkpoint, replace(settings, device=settings.device.replace("auto", "cpu"))
    if not checkpoint.is_gguf:
        return checkpoint, settings
    quantization, device = settings.quantization.replace("auto", "none"), settings.device.replace("auto", "cpu")
    return checkpoint, replace(settings, quantization=quantization, device=device)


@contextmanager
def in_its_own_words(checkpoint: Checkpoint) -> Iterator[None]:
    """A GGUF file has no config.json, and no other runner to turn to."""
    try:
        yield
    except StartupError as error:
        if not checkpoint.is_gguf:
            raise
        reason = re.sub("^the", "The", re.sub("(this )?config.json", "the GGUF header", str(error)))
        if isinstance(error, Unimplemented):
            reason += ", and only the CPU runner reads GGUF; use the model's safetensors."
        raise StartupError(reason) from error


def cpu_architecture(checkpoint: Checkpoint, settings: Settings) -> Architecture | EncoderArchitecture:
    """Raises Unimplemented, with the reason, where the PyTorch runner should serve instead."""
    pools = settings.runner == "pooling" or (checkpoint.find("modules.json") and settings.runner != "generate")
    if settings.runner == "torch" or settings.device not in ("auto", "cpu"):
        reason = "--runner is torch" if settings.runner == "torch" else f"--device is {settings.device}"
        if not pools and _is_recurrent(checkpoint):
            raise StartupError(
                f"{reason}, but {checkpoint.name} has recurrent layers, which only the CPU runner implements."
            )
        raise Unimplemented(reason)
    try:
        architecture = read_architecture(checkpoint.config)
    except StartupError as error:
        if not pools:
            raise
        # Pooling keeps no state, so PyTorch takes even a decoder that no runner can generate with.
        raise Unimplemented(str(error).rstrip(".")) from error
    prefers_gpu = settings.device == "auto" and not _rules_out_torch(settings) and _has_gpu()
    if prefers_gpu and (pools or not _is_recurrent(checkpoint)):
        raise Unimplemented("There is a GPU")
    if not isinstance(architecture, EncoderArchitecture):
        if pools:
            raise Unimplemented("The CPU runner does not pool with a decoder")
    elif settings.runner == "generate":
        raise StartupError(f"{checkpoint.name} cannot be served: --runner is generate, but it is an encoder.")
    return architecture


def require_torch(settings: Settings, reason: str) -> None:
    if _rules_out_torch(settings):
        raise StartupError(f"{reason}, but --runner cpu, --kernel and --quantization int8 rule out the PyTorch runner.")
    if not machine.has_torch():
        raise StartupError(f"{reason}, so it needs the PyTorch runner; {install_hint('torch')}")


def _load_with_torch(checkpoint: Checkpoint, settings: Settings) -> Model:
    from ferrule.runners.torch.loading import load_runner

    checkpoint.complete(settings.trust_remote_code)
    runner = load_runner(checkpoint, settings)
    language = load_language(checkpoint, settings, runner.vocabulary_size, writes=runner.abilities.pooler is None)
    return Model(**vars(language), runner=runner)


def _load_split(checkpoint: Checkpoint, settings: Settings, on_gpu_runner: bool) -> Model:
    decoder = splittable_decoder(checkpoint, settings.tensor_parallel_size)
    if on_gpu_runner:
        from ferrule.runners.gpu.split import load_rank as load_gpu_rank

        load: Loader = load_gpu_rank
    else:
        require_torch(settings, f"--tensor-parallel-size is {settings.tensor_parallel_size}")
        from ferrule.runners.torch.loading import load_rank

        checkpoint.complete(settings.trust_remote_code)
        load = load_rank
    from ferrule.runners.parallel.runner import SplitRunner

    language = load_language(checkpoint, settings, decoder.vocabulary_size)
    runner = SplitRunner(load, decoder, checkpoint, settings)
    return Model(**vars(language), runner=runner, ranks=runner)


def _load_for_cpu(
    architecture: Architecture | EncoderArchitecture, checkpoint: Checkpoint, settings: Settings
) -> Model:
    language = _language_for(architecture, checkpoint, settings)
    if isinstance(architecture, EncoderArchitecture):
        return Model(**vars(language), runner=CpuPoolingRunner(architecture, checkpoint, settings))
    return Model(**vars(language), runner=CpuRunner(architecture, checkpoint, settings))


def _language_for(
    architecture: Architecture | EncoderArchitecture, checkpoint: Checkpoint, settings: Settings
) -> Language:
    if not isinstance(architecture, EncoderArchitecture):
        return load_language(checkpoint, settings, architecture.vocabulary_size)
    if not (checkpoint.find("tokenizer.json") and (architecture.task != "embed" or checkpoint.has_sentence_files())):
        checkpoint.complete(with_code=False)
    return load_language(checkpoint, settings, writes=False)


def _is_recurrent(checkpoint: Checkpoint) -> bool:
    try:
        return any(isinstance(state, Recurrent) for state in read_architecture(checkpoint.config).layer_states)
    except StartupError:
        return False


def _rules_out_torch(settings: Settings) -> bool:
    return settings.runner == "cpu" or bool(settings.kernel) or settings.quantization == "int8"


def _has_gpu() -> bool:
    if not any(map(os.path.exists, _GPU_FILES)) or not machine.has_torch():
        return False
    import torch

    return torch.cuda.is_available()
