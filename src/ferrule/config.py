"""Launch settings, checked once."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.errors import StartupError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

CHOICES = {
    "quantization": ("int8", "none"),
    "kv_cache_dtype": ("float16", "float32"),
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

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise StartupError(f"{flag(name)} is {getattr(self, name)!r}; choose one of {', '.join(choices)}.")
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise StartupError(f"{flag(name)} is {value!r}; give a whole number of at least 1.")

    @property
    def name(self) -> str:
        return self.served_model_name or self.model


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
