"""Qwen2 and Qwen3."""

from __future__ import annotations

from ferrule.model.gguf import decoder
from ferrule.model.gguf.contents import Contents


def read_qwen2(contents: Contents) -> decoder.Translation:
    return decoder.translation(contents, decoder.read_config(contents, "Qwen2ForCausalLM", "qwen2"))


def read_qwen3(contents: Contents) -> decoder.Translation:
    return decoder.translation(contents, decoder.read_config(contents, "Qwen3ForCausalLM", "qwen3"))


READERS = {"qwen2": read_qwen2, "qwen3": read_qwen3}
