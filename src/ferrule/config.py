"""Launch settings, checked once."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.errors import StartupError
from ferrule.parsing.formats import THOUGHT_FORMATS, TOOL_FORMATS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

CHOICES = {
    "quantization": ("int8", "none"),
    "kv_cache_dtype": ("float16", "float32"),
    "grammar_backend": ("auto", "guidance", "xgrammar", "outlines", "lm-format-enforcer", "none"),
    "on_length": ("close", "error"),
    "tool_call_parser": tuple(TOOL_FORMATS),
    "reasoning_parser": tuple(THOUGHT_FORMATS),
}
_POSITIVE = ("threads", "max_model_len", "max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is an argument of `LLM` and, with dashes, a flag of `ferrule serve`."""

    model: str = DEFAULT_MODEL
    served_model_name: str | None = None
    quantization: str = "int8"
    kv_cache_dtype: str = "float16"
    kv_cache_memory_bytes: int | None = None
    kernel: str | None = None
    threads: int | None = None
    max_model_len: int | None = None
    max_num_seqs: int = 64
    max_num_batched_tokens: int = 384
    enable_prefix_caching: bool = True
    max_logprobs: int = 20
    grammar_backend: str = "auto"
    grammar_timeout: float = 10.0
    constrained_json_whitespace_pattern: str | None = None
    on_length: str | None = None
    tool_call_parser: str | None = None
    reasoning_parser: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (*choices, getattr(Settings, name)):
                raise StartupError(f"{flag(name)} is {getattr(self, name)!r}; choose one of {', '.join(choices)}.")
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise StartupError(f"{flag(name)} is {value!r}; give a whole number of at least 1.")
        if not 0 < self.grammar_timeout <= 3600:
            raise StartupError(f"--grammar-timeout is {self.grammar_timeout}; give seconds, above 0 and up to 3600.")

    @property
    def name(self) -> str:
        return self.served_model_name or self.model


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
