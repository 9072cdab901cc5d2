"""What sentence-transformers saves beside a model."""

from __future__ import annotations

from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint, parse_json


def saved_options(checkpoint: Checkpoint, filename: str = "config_sentence_transformers.json") -> Json:
    """Results differ without such a file, so it must not just be missing from the hub's cache."""
    path = checkpoint.find_for_certain(filename) if checkpoint.find("modules.json") else checkpoint.find(filename)
    return parse_json(path, dict) if path else {}


def named_prompts(options: Json) -> dict[str | None, str]:
    """The default is under None."""
    prompts: dict[str | None, str] = {name: str(text or "") for name, text in (options.get("prompts") or {}).items()}
    return prompts | {None: prompts.get(options.get("default_prompt_name"), "")}
