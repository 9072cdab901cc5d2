"""Loads a checkpoint with Transformers, and picks the runner for its kind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ferrule.core import machine
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.abilities import Abilities, Encoder
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.tensors import open_tensors
from ferrule.model.transformers_files import in_one_line, pretrained
from ferrule.runners.devices import choose_device
from ferrule.runners.parallel.group import Group
from ferrule.runners.protocol import Runner
from ferrule.runners.torch import split
from ferrule.runners.torch.base import longest_context
from ferrule.runners.torch.decoder import DecoderRunner
from ferrule.runners.torch.multimodal import TILING_FAMILIES, TilingVision, speech_input_of
from ferrule.runners.torch.pooler import PoolingRunner

_WRITING_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_EMBEDDING_HEADS = ("Model", "ForMaskedLM", "ForPreTraining")


def load_runner(checkpoint: Checkpoint, settings: Settings) -> Runner:
    with _on_one_thread(settings):
        return _runner(checkpoint, settings)


def load_rank(checkpoint: Checkpoint, settings: Settings, group: Group) -> Runner:
    """The runner of one rank's share. It computes only in step with the others."""
    config, task = read_config(checkpoint, settings)
    with _on_one_thread(settings), in_one_line(checkpoint, settings):
        if task != "generate":
            raise NotImplementedError("--tensor-parallel-size splits only a model that generates")
        device, dtype = _placement(settings)
        options = {"attn_implementation": "eager", "output_loading_info": True}
        model, report = split.load_share(config, checkpoint, group.share, dtype, **options)
        split.join_ranks(model, group)
        return DecoderRunner(_ready(model, report, device), settings, Abilities())


@contextmanager
def _on_one_thread(settings: Settings) -> Iterator[None]:
    # OpenMP keeps a team for each thread that has computed, and lets all of them sleep once they outnumber the cores.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(settings.threads or machine.usable_cores())


def read_config(checkpoint: Checkpoint, settings: Settings) -> tuple[Any, str]:
    """With the model's task: generate, classify or embed. Refuses what the config alone rules out."""
    with in_one_line(checkpoint, settings):
        config = pretrained("AutoConfig", checkpoint, settings)
        name = (config.architectures or [""])[0]
        classifies = name.endswith("ForSequenceClassification")
        writes = name.endswith(_WRITING_HEADS) and not checkpoint.find("modules.json")
        if not (classifies or name.endswith(_WRITING_HEADS + _EMBEDDING_HEADS)):
            raise NotImplementedError(f"its architecture, {name or None}, neither generates, embeds nor classifies")
        if settings.runner == "generate" and not name.endswith(_WRITING_HEADS):
            raise NotImplementedError(f"--runner is generate, but it is a {name}")
        if not (settings.runner == "generate" or (writes and settings.runner != "pooling")):
            return config, "classify" if classifies else "embed"
        listed = getattr(config.get_text_config(decoder=True), "layer_types", None) or ()
        if kinds := set(listed) - {"full_attention", "sliding_attention"}:
            raise NotImplementedError(f"it has layers of type {min(kinds)}")
        return config, "generate"


def _runner(checkpoint: Checkpoint, settings: Settings) -> Runner:
    config, task = read_config(checkpoint, settings)
    with in_one_line(checkpoint, settings):
        if task == "generate":
            return _decoder(config, checkpoint, settings)
        classifies = task == "classify"
        model = _model("AutoModelForSequenceClassification" if classifies else "AutoModel", checkpoint, settings)
        encoder = model.get_encoder() if config.is_encoder_decoder and not classifies else model
        return PoolingRunner(encoder, checkpoint, settings, classifies)


def _decoder(config: Any, checkpoint: Checkpoint, settings: Settings) -> DecoderRunner:
    if config.model_type == "whisper":
        kind = "AutoModelForSpeechSeq2Seq"
    elif config.is_encoder_decoder:
        kind = "AutoModelForSeq2SeqLM"
    else:
        kind = "AutoModelForImageTextToText" if getattr(config, "vision_config", None) else "AutoModelForCausalLM"
    # Eager attention is the reference that the runner checks itself against.
    model = _model(kind, checkpoint, settings, attn_implementation="eager")
    abilities = Abilities()
    if config.model_type in TILING_FAMILIES:
        processor = pretrained("AutoProcessor", checkpoint, settings)
        for name, value in settings.mm_processor_kwargs.items():
            if not hasattr(processor.image_processor, name):
                raise StartupError(f"--mm-processor-kwargs sets {name}, which this model's image processor lacks.")
            setattr(processor.image_processor, name, value)
        abilities = Abilities(vision=TilingVision(model, processor))
    elif config.is_encoder_decoder:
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
    device, dtype = _placement(settings)
    open_tensors(checkpoint)  # names a damaged file
    model, report = pretrained(
        kind, checkpoint, settings, dtype=dtype, use_safetensors=True, output_loading_info=True, **options
    )
    return _ready(model, report, device)


def _ready(model: Any, report: dict[str, Any], device: torch.device) -> Any:
    # Transformers would fill these with random numbers.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise StartupError(f"The weights lack {missing[0]}, which config.json calls for; download the model again.")
    return model.to(device).eval().requires_grad_(False)


def _placement(settings: Settings) -> tuple[torch.device, str]:
    device = choose_device(settings.device)
    return device, "float32" if settings.dtype == "auto" and device.type == "cpu" else settings.dtype
