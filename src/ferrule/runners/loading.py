"""A loaded model: its runner, its vocabulary, and the defaults that came with it."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

from ferrule.core.errors import StartupError, first_line, install_hint
from ferrule.core.request import Json
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.vocabulary import BareVocabulary, Vocabulary
from ferrule.runners.cpu.llama_config import Unimplemented, read_config
from ferrule.runners.cpu.runner import CpuRunner
from ferrule.runners.protocol import Runner

_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # asking PyTorch itself would add seconds to every start


@dataclass(frozen=True)
class Language:
    """All of a model but its weights."""

    config: Json
    vocabulary: Vocabulary
    generation_config: Json
    chat_template: str | None
    named_tokens: dict[str, str]  # bos_token and the like, for the template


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
    if not _has_torch():
        raise StartupError(f"{reason}, so it needs the PyTorch runner; {install_hint('torch')}")
    from ferrule.runners.torch.loading import load_runner

    checkpoint.complete(settings.trust_remote_code)
    runner = load_runner(checkpoint, settings)
    language = load_language(checkpoint, settings, runner.vocabulary_size, writes=runner.abilities.pooler is None)
    return Model(**vars(language), runner=runner)


def _has_torch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers"))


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
    if not wants_cpu and any(map(os.path.exists, _GPU_FILES)) and _has_torch():
        import torch

        return "There is a GPU" if torch.cuda.is_available() else None
    return None


def load_language(checkpoint: Checkpoint, settings: Settings, size: int | None = None, writes: bool = True) -> Language:
    text_config = checkpoint.config.get("text_config")
    config = (text_config if isinstance(text_config, dict) else {}) | checkpoint.config
    size = size or config.get("vocab_size")
    if not isinstance(size, int) or size < 1:
        raise StartupError(f"The config.json of {settings.model} has no vocab_size; use a language model.")
    generation = checkpoint.optional_json("generation_config.json")
    words = Checkpoint(settings.tokenizer) if settings.tokenizer else checkpoint
    tokenizer = words.optional_json("special_tokens_map.json") | words.optional_json("tokenizer_config.json")
    named = {name: entry.get("content") if isinstance(entry, dict) else entry for name, entry in tokenizer.items()}
    named_tokens = {name: text for name, text in named.items() if name.endswith("_token") and isinstance(text, str)}

    ends: list[object] = []
    for source in (generation, checkpoint.config):
        value = source.get("eos_token_id")
        ends += value if isinstance(value, list) else [value]
    vocabulary = _vocabulary(words, settings, size, [*ends, named_tokens.get("eos_token")] if writes else [])
    if writes and not vocabulary.eos_ids:
        raise StartupError(f"{settings.model} names no end-of-sequence token; set eos_token_id in config.json.")
    template = _given_template(settings.chat_template) if settings.chat_template else _template(words, tokenizer)
    defaults = generation if settings.generation_config == "auto" else {}
    return Language(checkpoint.config, vocabulary, defaults, template, named_tokens)


def _vocabulary(words: Checkpoint, settings: Settings, size: int, ends: list[object]) -> Vocabulary:
    if not words.find("tokenizer.json"):
        if settings.skip_tokenizer_init:
            return BareVocabulary(size, ends)
        if _has_torch() and any(words.folder.glob("vocab.*")) | any(words.folder.glob("*.model")):
            from ferrule.runners.torch.loading import convert_tokenizer

            return Vocabulary(convert_tokenizer(words, settings), size, ends)
    return Vocabulary(words.require("tokenizer.json"), size, ends)


def _given_template(given: str) -> str:
    if "{{" in given or "{%" in given:
        return given
    try:
        return Path(given).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise StartupError(
            f"--chat-template cannot be read ({first_line(error)}); give a Jinja file in UTF-8."
        ) from None


def _template(checkpoint: Checkpoint, tokenizer_config: Json) -> str | None:
    if path := checkpoint.find("chat_template.jinja"):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    template = (tokenizer_config | checkpoint.optional_json("chat_template.json")).get("chat_template")
    if isinstance(template, list):
        template = next((entry.get("template") for entry in template if entry.get("name") == "default"), None)
    return template if isinstance(template, str) else None
