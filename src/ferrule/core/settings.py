"""Launch settings, checked once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from ferrule.core.errors import StartupError
from ferrule.model.formats import THOUGHT_FORMATS, TOOL_FORMATS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

SCHEMA_VIEWS = ("fields", "json", "none")  # how `extract` shows a schema to the model
DEFAULT_SCHEMA_VIEW: Final = "fields"
ROLES = ("both", "prefill", "decode")
CHOICES = {
    "runner": ("auto", "cpu", "torch", "generate", "pooling"),
    "dtype": ("auto", "bfloat16", "float16", "float32"),
    "quantization": ("auto", "int8", "none"),
    "kv_cache_dtype": ("auto", "float16", "float32"),
    "grammar_backend": ("auto", "guidance", "xgrammar", "outlines", "lm-format-enforcer", "none"),
    "generation_config": ("auto", "vllm"),
    "scheduling_policy": ("priority", "fcfs"),
    "on_length": ("close", "error"),
    "tool_call_parser": tuple(TOOL_FORMATS),
    "reasoning_parser": tuple(THOUGHT_FORMATS),
}
_POSITIVE = ("threads", "max_model_len", "max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes")
_UP_TO = {
    "grammar_timeout": 3600,
    "request_timeout": 10**9,
    "gpu_memory_utilization": 1,
    "max_lora_rank": 512,
    "data_parallel_size": 256,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is an argument of `LLM` and, with dashes, a flag of `ferrule serve`."""

    model: str = DEFAULT_MODEL
    served_model_name: str | None = None
    tokenizer: str | None = None
    skip_tokenizer_init: bool = False
    chat_template: str | None = None
    generation_config: str = "auto"
    runner: str = "auto"
    device: str = "auto"
    dtype: str = "auto"
    trust_remote_code: bool = False
    quantization: str = "auto"
    weight_cache: bool = True
    kv_cache_dtype: str = "auto"
    kv_cache_memory_bytes: int | None = None
    gpu_memory_utilization: float | None = None
    kernel: str | None = None
    threads: int | None = None
    data_parallel_size: int = 1
    data_parallel_rank: int = 0  # which replica this process is; not a flag
    max_model_len: int | None = None
    max_num_seqs: int = 64
    max_num_batched_tokens: int = 384
    max_queued_requests: int | None = 4096
    enable_prefix_caching: bool = True
    prefix_cache_bytes: int = 2 << 30  # of pages that no request holds
    speculation: bool = True
    scheduling_policy: str = "priority"
    enable_priority_scheduling: bool = False
    request_timeout: float | None = None
    allow_auto_truncate: bool = False
    incremental_streaming_output: bool = False
    max_logprobs: int = 20
    grammar_backend: str = "auto"
    grammar_timeout: float = 10.0
    constrained_json_whitespace_pattern: str | None = None
    on_length: str | None = None
    tool_call_parser: str | None = None
    reasoning_parser: str | None = None
    enable_lora: bool = False
    lora_modules: Mapping[str, str] = field(default_factory=dict)  # each name's folder
    max_lora_rank: int = 64
    enable_prompt_embeds: bool = False
    allow_embedding_token_ids: bool = False
    allowed_media_domains: Sequence[str] = ()
    allowed_local_media_path: str | None = None
    mm_processor_cache_gb: float = 1.0
    mm_processor_kwargs: Mapping[str, Any] = field(default_factory=dict)
    log_requests: bool = False
    log_requests_level: int = 2
    log_requests_format: str = "text"
    log_requests_target: Sequence[str] = ("stdout",)
    otlp_traces_endpoint: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (*choices, getattr(Settings, name)):
                raise StartupError(f"{flag(name)} is {getattr(self, name)!r}; choose one of {', '.join(choices)}.")
        for name in _POSITIVE:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise StartupError(f"{flag(name)} is {value!r}; give a whole number of at least 1.")
        for name, most in _UP_TO.items():
            if (value := getattr(self, name)) is not None and not 0 < value <= most:
                raise StartupError(f"{flag(name)} is {value!r}; give a number above 0 and up to {most}.")
        for name, least in (
            ("max_queued_requests", 0),
            ("max_logprobs", -1),
            ("prefix_cache_bytes", 0),
            ("mm_processor_cache_gb", 0),
        ):
            if (getattr(self, name) or 0) < least:
                raise StartupError(f"{flag(name)} is {getattr(self, name)}; give at least {least}.")
        if self.lora_modules and not self.enable_lora:
            raise StartupError("--lora-modules needs --enable-lora.")
        if isinstance(self.allowed_media_domains, str):
            raise StartupError("--allowed-media-domains is one text; give a list of hosts.")

    @property
    def name(self) -> str:
        return self.served_model_name or self.model


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """What only the HTTP door needs. Keys stay here, out of reach of logs and /server_info."""

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: Sequence[str] = field(default=(), repr=False)
    allowed_origins: Sequence[str] = ()
    shutdown_timeout: float = 30.0

    def __post_init__(self) -> None:
        if not all(key.strip() for key in self.api_key):
            raise StartupError("--api-key is empty; give a key, or leave the flag out.")
        if not 0 <= self.shutdown_timeout < 10**9:
            raise StartupError(f"--shutdown-timeout is {self.shutdown_timeout}; give seconds, from 0 up.")


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    role: str = "both"
    use_worker_tokenizer: bool = False
    namespace: str = "dynamo"
    handover_timeout: float = 30.0
    dyn_tool_call_parser: str | None = None
    dyn_reasoning_parser: str | None = None

    def __post_init__(self) -> None:
        if self.use_worker_tokenizer and (
            self.role != "both" or self.dyn_tool_call_parser or self.dyn_reasoning_parser
        ):
            raise StartupError(
                "--use-worker-tokenizer needs --role both and no --dyn- parser, since those work on tokens."
            )
        if not 0 < self.handover_timeout < 10**9:
            raise StartupError(f"--handover-timeout is {self.handover_timeout}; give seconds, above 0.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
