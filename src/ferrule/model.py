"""A loaded model: its runner, its vocabulary, and the defaults that came with it."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.checkpoint import Checkpoint
from ferrule.config import Settings
from ferrule.errors import StartupError
from ferrule.request import Json
from ferrule.runners.cpu.llama_config import read_config
from ferrule.runners.cpu.runner import CpuRunner
from ferrule.vocabulary import Vocabulary


@dataclass(frozen=True)
class Language:
    """All of a model but its weights."""

    vocabulary: Vocabulary
    generation_config: Json
    chat_template: str | None
    named_tokens: dict[str, str]  # bos_token and the like, for the template


@dataclass(frozen=True)
class Model(Language):
    runner: CpuRunner


def load_model(settings: Settings) -> Model:
    checkpoint = Checkpoint(settings.model)
    return Model(**vars(load_language(checkpoint, settings)), runner=CpuRunner(checkpoint, settings))


def load_language(checkpoint: Checkpoint, settings: Settings) -> Language:
    size = read_config(checkpoint.config).vocabulary_size
    generation = checkpoint.optional_json("generation_config.json")
    tokenizer = checkpoint.optional_json("special_tokens_map.json") | checkpoint.optional_json("tokenizer_config.json")
    named = {name: entry.get("content") if isinstance(entry, dict) else entry for name, entry in tokenizer.items()}
    named_tokens = {name: text for name, text in named.items() if name.endswith("_token") and isinstance(text, str)}

    ends: list[object] = []
    for source in (generation, checkpoint.config):
        value = source.get("eos_token_id")
        ends += value if isinstance(value, list) else [value]
    vocabulary = Vocabulary(checkpoint.require("tokenizer.json"), size, [*ends, named_tokens.get("eos_token")])
    if not vocabulary.eos_ids:
        raise StartupError(f"{settings.model} names no end-of-sequence token; set eos_token_id in config.json.")
    return Language(vocabulary, generation, _template(checkpoint, tokenizer), named_tokens)


def _template(checkpoint: Checkpoint, tokenizer_config: Json) -> str | None:
    if path := checkpoint.find("chat_template.jinja"):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    template = tokenizer_config.get("chat_template")
    if isinstance(template, list):
        template = next((entry.get("template") for entry in template if entry.get("name") == "default"), None)
    return template if isinstance(template, str) else None
