"""All of a model but its weights: its vocabulary, its template and the defaults that came with it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tokenizers import AddedToken

from ferrule.core import machine
from ferrule.core.errors import StartupError, first_line, install_hint
from ferrule.core.settings import Settings
from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint, damaged
from ferrule.model.opening import open_checkpoint
from ferrule.model.template import join_named_templates
from ferrule.model.vocabulary import BareVocabulary, Vocabulary

_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class Language:
    """All of a model but its weights."""

    config: Json
    vocabulary: Vocabulary
    generation_config: Json
    chat_template: str | None
    named_tokens: dict[str, str]  # bos_token and the like, for the template


def load_language(checkpoint: Checkpoint, settings: Settings, size: int | None = None, writes: bool = True) -> Language:
    text_config = checkpoint.config.get("text_config")
    config = (text_config if isinstance(text_config, dict) else {}) | checkpoint.config
    size = size or config.get("vocab_size")
    if not isinstance(size, int) or size < 1:
        raise StartupError(f"The config.json of {settings.model} has no vocab_size; use a language model.")
    generation = checkpoint.optional_json("generation_config.json")
    words = open_checkpoint(settings.tokenizer) if settings.tokenizer else checkpoint
    tokenizer = words.optional_json("special_tokens_map.json") | words.optional_json("tokenizer_config.json")
    named = {name: entry.get("content") if isinstance(entry, dict) else entry for name, entry in tokenizer.items()}
    named_tokens = {name: text for name, text in named.items() if name.endswith("_token") and isinstance(text, str)}

    ends: list[object] = []
    for source in (generation, checkpoint.config, text_config if isinstance(text_config, dict) else {}):
        value = source.get("eos_token_id")
        ends += value if isinstance(value, list) else [value]
    vocabulary = _vocabulary(words, settings, size, [*ends, named_tokens.get("eos_token")] if writes else [])
    if writes and not vocabulary.eos_ids:
        raise StartupError(f"{settings.model} names no end-of-sequence token; set eos_token_id in config.json.")
    template = _given_template(settings.chat_template) if settings.chat_template else _template(words, tokenizer)
    defaults = generation if settings.generation_config == "auto" else {}
    return Language(checkpoint.config, vocabulary, defaults, template, named_tokens)


def _vocabulary(words: Checkpoint, settings: Settings, size: int, ends: list[object]) -> Vocabulary:
    if embedded := words.embedded_tokenizer():
        return Vocabulary(embedded, size, ends)
    if not words.find("tokenizer.json"):
        if settings.skip_tokenizer_init:
            return BareVocabulary(size, ends)
        if any(words.folder.glob("vocab.*")) or any(words.folder.glob("*.model")):
            if not machine.has_torch():
                raise StartupError(
                    f"{words.name} has no tokenizer.json, and making one needs Transformers; {install_hint('torch')}"
                )
            from ferrule.model.transformers_files import convert_tokenizer

            return Vocabulary(convert_tokenizer(words, settings), size, ends)
    return Vocabulary(words.require("tokenizer.json"), size, ends, _listed_tokens(words))


def _listed_tokens(words: Checkpoint) -> list[AddedToken]:
    """Transformers adds these to those of tokenizer.json, in the order of their ids."""
    listed = words.optional_json("tokenizer_config.json").get("added_tokens_decoder") or {}
    try:
        entries = [listed[token] for token in sorted(listed, key=int)]
        return [
            AddedToken(each["content"], **{name: each[name] for name in _FLAGS if name in each}) for each in entries
        ]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise damaged(words.require("tokenizer_config.json"), "its added_tokens_decoder is wrong") from error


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
    files = {name: path for name, filename in _TEMPLATE_FILES.items() if (path := checkpoint.find(filename))}
    if "default" in files:
        return join_named_templates(
            {name: path.read_text(encoding="utf-8-sig", errors="replace") for name, path in files.items()}
        )
    template = (tokenizer_config | checkpoint.optional_json("chat_template.json")).get("chat_template")
    if isinstance(template, list):
        entries = (entry for entry in template if isinstance(entry, dict) and isinstance(entry.get("template"), str))
        return join_named_templates({str(entry.get("name")): entry["template"] for entry in entries})
    return template if isinstance(template, str) else None
