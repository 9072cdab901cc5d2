"""What serving a model would take, from its small files and the headers of its weights."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field

from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.families.blocks.config import architecture_name
from ferrule.families.protocol import Architecture, EncoderArchitecture, PagedKv, Unimplemented
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.language import load_language
from ferrule.model.template import ChatTemplate
from ferrule.model.tensors import list_tensors
from ferrule.model.tensors.source import TensorSource
from ferrule.runners import loading
from ferrule.runners.census import check_tensors
from ferrule.runners.cpu.base import CpuBase
from ferrule.runners.cpu.caches import CacheLayout
from ferrule.runners.gpu.loading import gpu_architecture
from ferrule.runners.parallel.shares import Share, splittable_decoder
from ferrule.runners.parallel.tensors import cut_tensors
from ferrule.runners.protocol import PAGE_SIZE
from ferrule.runners.sizing import WORKING_BYTES, chosen_context

_USUAL_TOKENS = 4096


@dataclass
class Survey:
    """A field is None where the model has no such thing, or where the survey ended before it."""

    model: str
    revision: str | None = None
    architecture: str | None = None
    runner: str | None = None
    reason: str | None = None  # why not the CPU runner
    task: str | None = None
    context: int | None = None
    weight_bytes: int | None = None
    cache_bytes: int | None = None  # of one sequence of `cache_tokens`
    cache_tokens: int | None = None
    memory_bytes: int | None = None
    ranks: int = 1  # the sizes above are those of all of them together
    formats: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)


def survey(settings: Settings) -> Survey:
    found = Survey(settings.model, ranks=settings.tensor_parallel_size)
    try:
        checkpoint, settings = loading.open_model(settings)
        found.revision, found.architecture = checkpoint.revision, architecture_name(checkpoint.config)
    except StartupError as error:
        return Survey(settings.model, missing=[str(error)])
    for step in (_add_runner, _add_formats):
        try:
            with loading.in_its_own_words(checkpoint):
                step(found, checkpoint, settings)
        except StartupError as error:
            found.missing.append(str(error))
    if found.weight_bytes is not None:
        found.memory_bytes = found.weight_bytes + (found.cache_bytes or 0) + found.ranks * WORKING_BYTES
    return found


def _add_runner(found: Survey, checkpoint: Checkpoint, settings: Settings) -> None:
    if loading.wants_gpu_runner(settings):
        with suppress(Unimplemented):
            _add_gpu_runner(found, checkpoint, settings, gpu_architecture(checkpoint, settings))
            return
        settings = loading.without_gpu_runner(settings)
    if found.ranks > 1:
        _add_torch_ranks(found, checkpoint, settings)
        return
    try:
        _add_cpu_runner(found, checkpoint, settings, loading.cpu_architecture(checkpoint, settings))
    except Unimplemented as lack:
        if checkpoint.is_gguf:
            raise
        found.reason = str(lack)
        _add_torch_runner(found, checkpoint, settings, str(lack))


def _add_cpu_runner(
    found: Survey, checkpoint: Checkpoint, settings: Settings, architecture: Architecture | EncoderArchitecture
) -> None:
    found.runner, found.context = "cpu", chosen_context(settings, architecture.context_length)
    runner, source = CpuBase(settings), list_tensors(checkpoint)
    found.weight_bytes = runner.packed_bytes(source)
    if isinstance(architecture, EncoderArchitecture):
        found.task = architecture.task
    else:
        found.task, found.cache_tokens = "generate", _tokens_to_size(settings, found.context)
        costs = CacheLayout(architecture.layer_states, runner.kv_cache_dtype, found.context).costs
        found.cache_bytes = costs.of_one_sequence(-(-found.cache_tokens // PAGE_SIZE))
    check_tensors(architecture, source)


def _add_gpu_runner(
    found: Survey, checkpoint: Checkpoint, settings: Settings, architecture: Architecture | EncoderArchitecture
) -> None:
    from ferrule.runners.devices import choose_device, chosen_dtype

    found.runner, found.context = "gpu", chosen_context(settings, architecture.context_length)
    source = list_tensors(checkpoint)
    dtype = chosen_dtype(settings, choose_device(settings.device), checkpoint.config, source.main_dtype)
    weight_bytes, kv_bytes = (
        4 if each == "float32" else 2 for each in (dtype, settings.kv_cache_dtype.replace("auto", dtype))
    )
    check_tensors(architecture, source)
    if isinstance(architecture, EncoderArchitecture):
        found.task, found.weight_bytes = architecture.task, weight_bytes * _values_in(source)
        return
    found.task, found.cache_tokens = "generate", _tokens_to_size(settings, found.context)
    if found.ranks > 1:
        share = Share(0, found.ranks, splittable_decoder(checkpoint, found.ranks))
        architecture, source = share.decoder, cut_tensors(source, share.layer_cuts(), 0)
    _add_sizes(found, architecture, source, weight_bytes, kv_bytes)


def _add_torch_ranks(found: Survey, checkpoint: Checkpoint, settings: Settings) -> None:
    share = Share(0, found.ranks, splittable_decoder(checkpoint, found.ranks))
    found.reason = f"--tensor-parallel-size is {found.ranks}"
    _add_torch_runner(found, checkpoint, settings, found.reason)
    from ferrule.runners.torch.loading import read_config_of_share

    read_config_of_share(checkpoint, settings, share)
    source = cut_tensors(list_tensors(checkpoint), share.layer_cuts() | share.vocabulary_cuts(), 0)
    _add_sizes(found, share.decoder, source, _torch_value_bytes(settings), _torch_value_bytes(settings))


def _add_sizes(found: Survey, own: Architecture, source: TensorSource, weight_bytes: int, kv_bytes: int) -> None:
    """From what one rank holds, and the bytes of one value."""
    tokens, frees_windows = found.cache_tokens or 0, found.runner == "gpu"
    values = sum(
        2 * kv.heads * kv.head_dim * (min(tokens, kv.window) if kv.window and frees_windows else tokens)
        for kv in own.layer_states
        if isinstance(kv, PagedKv)
    )
    found.cache_bytes = found.ranks * values * kv_bytes
    found.weight_bytes = found.ranks * weight_bytes * _values_in(source)


def _add_torch_runner(found: Survey, checkpoint: Checkpoint, settings: Settings, reason: str) -> None:
    loading.require_torch(settings, reason)
    from ferrule.runners.torch.base import longest_context
    from ferrule.runners.torch.loading import check_headers, read_config

    checkpoint.complete(settings.trust_remote_code)
    config, found.task = read_config(checkpoint, settings)
    text = config.get_text_config(decoder=True)
    found.runner, found.context = "torch", chosen_context(settings, longest_context(text, "max_target_positions"))
    value_bytes = _torch_value_bytes(settings)
    if found.task == "generate" and (heads := getattr(text, "num_attention_heads", None)):
        head_dim = getattr(text, "head_dim", None) or text.hidden_size // heads
        values = 2 * text.num_hidden_layers * (getattr(text, "num_key_value_heads", None) or heads) * head_dim
        found.cache_tokens = _tokens_to_size(settings, found.context)
        found.cache_bytes = found.cache_tokens * values * value_bytes
    found.weight_bytes = value_bytes * _values_in(list_tensors(checkpoint))
    check_headers(checkpoint, settings, config, found.task)


def _torch_value_bytes(settings: Settings) -> int:
    return 4 if settings.dtype in ("auto", "float32") else 2


def _values_in(source: TensorSource) -> int:
    return sum(math.prod(each.shape) for each in source.tensors.values())


def _tokens_to_size(settings: Settings, context: int) -> int:
    return settings.max_model_len or min(context, _USUAL_TOKENS)


def _add_formats(found: Survey, checkpoint: Checkpoint, settings: Settings) -> None:
    if found.task not in (None, "generate"):
        checkpoint.complete(with_code=False)
        load_language(checkpoint, settings, writes=False)
        return
    # A multimodal config may leave its vocabulary's size to its family. Nothing here depends on it.
    language = load_language(checkpoint, settings, size=checkpoint.config.get("vocab_size") or 1 << 19)
    if language.chat_template:
        parsers = settings.tool_call_parser, settings.reasoning_parser
        found.formats = ChatTemplate(language.chat_template, language.named_tokens, *parsers).traits.format_names
