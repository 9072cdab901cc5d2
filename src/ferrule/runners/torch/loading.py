"""Loads a checkpoint with Transformers, and picks the runner for its kind."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.abilities import Abilities, Encoder
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.labels import pooling_task
from ferrule.model.tensors import open_tensors
from ferrule.model.tensors.safetensors_files import read_header
from ferrule.model.transformers_files import POOLING_CLASSES, in_one_line, pretrained
from ferrule.runners.devices import choose_device, chosen_dtype
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.shares import Share
from ferrule.runners.protocol import Runner
from ferrule.runners.torch import split
from ferrule.runners.torch.base import longest_context
from ferrule.runners.torch.decoder import DecoderRunner
from ferrule.runners.torch.pooler import PoolingRunner
from ferrule.runners.torch.speech import speech_input_of

_WRITING_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_EMBEDDING_HEADS = ("Model", "ForMaskedLM", "ForPreTraining")


def load_runner(checkpoint: Checkpoint, settings: Settings) -> Runner:
    with _on_one_thread(settings):
        return _runner(checkpoint, settings)


def load_rank(checkpoint: Checkpoint, settings: Settings, group: Group) -> Runner:
    """The runner of one rank's share. It computes only in step with the others."""
    config = read_config_of_share(checkpoint, settings, group.share)
    with _on_one_thread(settings), in_one_line(checkpoint, settings):
        device, dtype = placement(checkpoint, settings)
        options = {"attn_implementation": "eager", "output_loading_info": True}
        model, report = split.load_share(config, checkpoint, group.share, dtype, **options)
        split.join_ranks(model, group)
        return DecoderRunner(ready(model, report, device), settings, Abilities())


@contextmanager
def _on_one_thread(settings: Settings) -> Iterator[None]:
    # OpenMP keeps a team for each thread that has computed, and lets all of them sleep once they outnumber the cores.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(settings.threads or machine.usable_cores())


def read_config(checkpoint: Checkpoint, settings: Settings) -> tuple[Any, str]:
    """With the model's task: generate, or one of pooling. Refuses what the config alone rules out."""
    with in_one_line(checkpoint, settings):
        config = pretrained("AutoConfig", checkpoint, settings)
        name = (config.architectures or [""])[0]
        writes = name.endswith(_WRITING_HEADS) and not checkpoint.find("modules.json")
        if pooling_task(name) == "embed" and not name.endswith(_WRITING_HEADS + _EMBEDDING_HEADS):
            raise NotImplementedError(f"its architecture, {name or None}, neither generates, embeds nor classifies")
        if settings.runner == "generate" and not name.endswith(_WRITING_HEADS):
            raise NotImplementedError(f"--runner is generate, but it is a {name}")
        if not (settings.runner == "generate" or (writes and settings.runner != "pooling")):
            return config, pooling_task(name)
        listed = getattr(config.get_text_config(decoder=True), "layer_types", None) or ()
        if kinds := set(listed) - {"full_attention", "sliding_attention"}:
            raise NotImplementedError(f"it has layers of type {min(kinds)}")
        return config, "generate"


def read_config_of_share(checkpoint: Checkpoint, settings: Settings, share: Share) -> Any:
    config, task = read_config(checkpoint, settings)
    with in_one_line(checkpoint, settings):
        if task != "generate":
            raise NotImplementedError("--tensor-parallel-size splits only a model that generates")
        return split.narrow_config(config, share)


def check_headers(checkpoint: Checkpoint, settings: Settings, config: Any, task: str) -> None:
    """Finds a tensor that is missing or misshapen, unless Transformers would rename some of them."""
    stored: dict[str, tuple[int, ...]] = {}
    for file in checkpoint.weight_names():
        with checkpoint.open(path := checkpoint.folder / file) as stream:
            stored |= {each.name: each.shape for each in read_header(stream, path)}
    with in_one_line(checkpoint, settings), torch.device("meta"):
        kind = getattr(transformers, _kind(config, task))
        model = kind.from_config(config, trust_remote_code=settings.trust_remote_code)
    own = model.state_dict(keep_vars=True)
    if not stored.keys() <= own.keys():
        return
    for name, shape in stored.items():
        if shape != (expected := tuple(own[name].shape)):
            raise StartupError(f"{name} has shape {shape}, but config.json says {expected}; use matching files.")
    filled, optional = {own[name] for name in stored}, model._keys_to_ignore_on_load_missing or ()
    missing = [name for name, weight in model.named_parameters() if weight not in filled]  # a tied one has two names
    _require_none_missing(name for name in missing if not any(re.search(each, name) for each in optional))


def _kind(config: Any, task: str) -> str:
    if task != "generate":
        return POOLING_CLASSES[task]
    if config.model_type == "whisper":
        return "AutoModelForSpeechSeq2Seq"
    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    return "AutoModelForImageTextToText" if getattr(config, "vision_config", None) else "AutoModelForCausalLM"


def _runner(checkpoint: Checkpoint, settings: Settings) -> Runner:
    config, task = read_config(checkpoint, settings)
    with in_one_line(checkpoint, settings):
        if task == "generate":
            return _decoder(config, checkpoint, settings)
        model = _model(_kind(config, task), checkpoint, settings)
        encoder = model.get_encoder() if config.is_encoder_decoder and task == "embed" else model
        return PoolingRunner(encoder, checkpoint, settings, pooling_task(config.architectures[0]))


def _decoder(config: Any, checkpoint: Checkpoint, settings: Settings) -> DecoderRunner:
    # Eager attention is the reference that the runner checks itself against.
    model = _model(_kind(config, "generate"), checkpoint, settings, attn_implementation="eager")
    abilities = Abilities()
    if config.is_encoder_decoder:
        reads_speech = config.model_type == "whisper"
        encoder = Encoder(
            context_length=longest_context(config, "max_source_positions"),
            decoder_start=config.decoder_start_token_id,
            speech=speech_input_of(model, pretrained("AutoFeatureExtractor", checkpoint, settings))
            if reads_speech
            else None,
        )
        abilities = Abilities(encoder=encoder)
    return DecoderRunner(model, settings, abilities)


def _model(kind: str, checkpoint: Checkpoint, settings: Settings, **options: Any) -> Any:
    device, dtype = placement(checkpoint, settings)
    open_tensors(checkpoint)  # names a damaged file
    model, report = pretrained(
        kind, checkpoint, settings, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
    )
    return ready(model, report, device)


def ready(model: Any, report: dict[str, Any], device: torch.device) -> Any:
    _require_none_missing(report["missing_keys"])
    return model.to(device).eval().requires_grad_(False)


def _require_none_missing(names: Iterable[str]) -> None:
    """Transformers would fill these with random numbers."""
    if missing := sorted(name for name in names if not name.startswith("pooler.")):
        raise StartupError(f"The weights lack {missing[0]}, which config.json calls for; download the model again.")


def placement(checkpoint: Checkpoint, settings: Settings) -> tuple[torch.device, str]:
    device = choose_device(settings.device)
    if device.type == "cuda":  # PyTorch prefers it from Hopper on, and it compiles again for each new length
        torch.backends.cuda.enable_cudnn_sdp(False)
    stored = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
    return device, chosen_dtype(settings, device, checkpoint.config, str(stored))
