"""Every launch setting. After a change here, `python scripts/settings_page.py > docs/settings.md` updates the docs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, get_args

from ferrule.core.errors import StartupError
from ferrule.core.setting_spec import POSITIVE, Group, Limit, Unstated, at_least, setting, up_to

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
USUAL_CONCURRENCY = 16  # rows that a generator or a server is asked about at once
DEFAULT_TUNING_MINUTES = 15
DEFAULT_ENCODER = "auto"  # the first of these two, or the second for a text that it cannot read
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

SCHEMA_VIEWS = ("fields", "json", "none")  # how `extract` shows a schema to the model
DEFAULT_SCHEMA_VIEW: Final = "fields"
LogFormat = Literal["text", "json"]
MAX_LOG_LEVEL = 3
GPU_SEQUENCES, GPU_BATCHED_TOKENS = 256, 2048


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Group):
    title = "Model"

    model: str = setting(
        DEFAULT_MODEL,
        "A hub name, a folder, a GGUF file, or `OWNER/REPO:TYPE` for one on the hub",
        aliases=["--model-path"],
    )
    revision: str | None = setting(None, "A commit, tag or branch of the model on the hub", default_text="main")
    served_model_name: str | None = setting(None, "The model's name in the API", default_text="MODEL", metavar="NAME")
    tokenizer: str | None = setting(
        None,
        "Take the tokenizer and chat template from here",
        default_text="the model's",
        metavar="MODEL",
        aliases=["--tokenizer-path"],
    )
    skip_tokenizer_init: bool = setting(False, "Token ids in, and token ids out")
    chat_template: str | None = setting(
        None, "A Jinja file, or the template itself", default_text="the model's", metavar="FILE"
    )
    generation_config: str = setting("auto", "`vllm` ignores the model's sampling defaults", choices=("auto", "vllm"))
    runner: str = setting(
        "auto",
        "`auto` is `gpu` where there is one and otherwise `cpu`, or `torch` for a family that those lack",
        choices=("auto", "cpu", "gpu", "torch", "generate", "pooling"),
    )
    device: str = setting("auto", "`cpu`, `cuda`, `cuda:1` and so on; `auto` takes a GPU if PyTorch sees one")
    dtype: str = setting(
        "auto",
        "The type of the weights; naming one turns int8 off",
        choices=("auto", "bfloat16", "float16", "float32"),
        synonyms={"half": "float16", "float": "float32"},
    )
    trust_remote_code: bool = setting(False, "Run the Python code that comes with the model")
    quantization: str = setting(
        "auto", "The CPU runner packs weights to int8 unless told `none`", choices=("auto", "int8", "none")
    )
    weight_cache: bool = setting(True, "Keep packed weights on disk")
    enforce_eager: bool = setting(False, "The GPU runner captures no CUDA graphs")
    kernel: str | None = setting(
        None, "An instruction set, such as `avx2` or `portable`", default_text="the best", metavar="NAME"
    )
    threads: int | None = setting(
        None, "Threads that run the model", default_text="the physical cores that this process may use", limit=POSITIVE
    )


@dataclass(frozen=True, kw_only=True)
class RequestSettings(Group):
    title = "Requests"

    request_timeout: float | None = setting(
        None, "Abort a request after this long", default_text="never", limit=up_to(10**9), metavar="SECONDS"
    )
    max_logprobs: int = setting(20, "The most logprobs for each token; -1 lifts the limit", limit=at_least(-1))
    allow_auto_truncate: bool = setting(False, "Lower `max_tokens` to what fits, instead of refusing")
    incremental_streaming_output: bool = setting(False, "`/generate` streams only what is new")


@dataclass(frozen=True, kw_only=True)
class EngineSettings(Group):
    title = "Scheduling and memory"

    data_parallel_size: int = setting(
        1, "Replicas behind the one port", limit=up_to(256), aliases=["--dp-size", "--dp", "-dp"]
    )
    tensor_parallel_size: int = setting(
        1,
        "Processes that split the model between them, each with a GPU of its own if there are any",
        limit=up_to(64),
        aliases=["--tp-size", "--tp", "-tp"],
    )
    max_model_len: int | None = setting(
        None,
        "Tokens of prompt plus answer",
        default_text="the model's, or what fits in memory",
        limit=POSITIVE,
        aliases=["--context-length"],
    )
    max_num_seqs: int = setting(
        Unstated(64),
        "Sequences that run at once",
        default_text=f"64, or {GPU_SEQUENCES} on the GPU runner",
        limit=POSITIVE,
        aliases=["--max-running-requests"],
    )
    max_queued_requests: int | None = setting(4096, "Sequences that may wait", limit=at_least(0))
    max_num_batched_tokens: int = setting(
        Unstated(384),
        "The most prompt tokens in a step",
        default_text=f"384, or {GPU_BATCHED_TOKENS} on the GPU runner",
        limit=POSITIVE,
        aliases=["--chunked-prefill-size"],
    )
    kv_cache_dtype: str = setting("auto", "The type of cached keys and values", choices=("auto", "float16", "float32"))
    kv_cache_memory_bytes: int | None = setting(
        None, "The size of the KV cache", default_text="half of the memory that is left", limit=POSITIVE
    )
    gpu_memory_utilization: float | None = setting(
        None,
        "The share of memory for weights and KV cache: of all that a GPU has, or of what is available to the CPU",
        default_text="0.9 on a GPU",
        limit=up_to(1),
        metavar="SHARE",
        aliases=["--mem-fraction-static"],
    )
    enable_prefix_caching: bool = setting(True, "Reuse the keys and values of a prefix that was computed before")
    prefix_cache_bytes: int = setting(
        Unstated(2 << 30),
        "Memory for pages that are kept only for their prefixes",
        default_text="2 GiB, or the whole KV cache on the GPU runner",
        limit=at_least(0),
    )
    speculation: bool = setting(True, "Guess tokens ahead")
    speculative_model: str | None = setting(
        None,
        "A small model with the same tokenizer, which guesses tokens ahead too",
        metavar="MODEL",
        aliases=["--speculative-draft-model-path"],
    )
    scheduling_policy: str = setting("priority", "`fcfs` refuses priorities", choices=("priority", "fcfs"))
    enable_priority_scheduling: bool = setting(False, "A higher priority runs first, not a lower one")


@dataclass(frozen=True, kw_only=True)
class ConstraintSettings(Group):
    title = "Constraints, tools and reasoning"

    grammar_backend: str = setting(
        "auto",
        "The library that computes token masks",
        choices=("auto", "guidance", "xgrammar", "outlines", "lm-format-enforcer", "none"),
        aliases=["--structured-outputs-config.backend", "--guided-decoding-backend"],
        synonyms={"llguidance": "guidance"},
    )
    grammar_timeout: float = setting(
        10.0, "Time to compile a constraint or check an answer", limit=up_to(3600), metavar="SECONDS"
    )
    constrained_json_whitespace_pattern: str | None = setting(
        None, "The whitespace allowed in JSON", default_text="one space after a comma or colon", metavar="REGEX"
    )
    on_length: str = setting(
        "error", "What becomes of a constrained answer that runs out of tokens", choices=("error", "close")
    )
    tool_call_margin: float = setting(
        0.75,
        "By how many nats a greedy answer must prefer calling a tool to not calling one",
        limit=Limit(lambda nats: 0 <= nats <= 100, "from 0 to 100"),
        metavar="NATS",
    )
    # The model layer has the choices of these two, and checks them.
    tool_call_parser: str | None = setting(
        None, "How the model writes tool calls", default_text="from the chat template"
    )
    reasoning_parser: str | None = setting(
        None, "How the model marks its thoughts", default_text="from the chat template"
    )


@dataclass(frozen=True, kw_only=True)
class InputSettings(Group):
    title = "Adapters, embeddings and media"

    enable_lora: bool = setting(False, "Take LoRA adapters")
    lora_modules: Mapping[str, str] = setting(
        {}, "Adapters to load at launch", metavar="NAME=PATH", aliases=["--lora-paths"]
    )
    max_lora_rank: int = setting(64, "The highest rank of an adapter", limit=up_to(512))
    enable_prompt_embeds: bool = setting(False, "Take `prompt_embeds`, which PyTorch unpacks")
    allow_embedding_token_ids: bool = setting(False, "Take token ids on `/v1/embeddings`")
    allowed_media_domains: Sequence[str] = setting((), "Fetch media from these hosts", metavar="HOST")
    allowed_local_media_path: str | None = setting(None, "Read `file:` URLs from within this folder", metavar="FOLDER")
    mm_processor_cache_gb: float = setting(1.0, "Memory for encoded images; 0 is off", limit=at_least(0), metavar="GIB")
    mm_processor_kwargs: Mapping[str, Any] = setting({}, "Settings of the model's image processor", metavar="JSON")
    show_pages: int = setting(
        0,
        "In extraction, how many of a document's first pages the model sees as pictures too",
        limit=Limit(lambda pages: 0 <= pages <= 64, "from 0 to 64"),
        metavar="N",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lora_modules and not self.enable_lora:
            raise StartupError("--lora-modules needs --enable-lora.")
        if isinstance(self.allowed_media_domains, str):
            raise StartupError("--allowed-media-domains is one text; give a list of hosts.")


@dataclass(frozen=True, kw_only=True)
class ObserverSettings(Group):
    title = "Logs and traces"

    log_requests: bool = setting(False, "Write the request log", aliases=["--enable-log-requests"], negatable=True)
    log_requests_level: int = setting(2, "2 and 3 hold prompts and answers", choices=range(MAX_LOG_LEVEL + 1))
    log_requests_format: str = setting("text", "`json` writes JSON Lines", choices=get_args(LogFormat))
    log_requests_target: Sequence[str] = setting(("stdout",), "Any mix of `stdout` and folders", metavar="TARGET")
    otlp_traces_endpoint: str | None = setting(None, "Send OpenTelemetry spans here", metavar="URL")


GROUPS = (ModelSettings, RequestSettings, EngineSettings, ConstraintSettings, InputSettings, ObserverSettings)


@dataclass(frozen=True, kw_only=True)
class Settings(ObserverSettings, InputSettings, ConstraintSettings, EngineSettings, RequestSettings, ModelSettings):
    """Each setting is an argument of `LLM` and, with dashes, a flag of `ferrule serve`."""

    data_parallel_rank: int = 0  # which replica this process is; not a flag

    @property
    def name(self) -> str:
        return self.served_model_name or self.model


@dataclass(frozen=True, kw_only=True)
class ServerSettings(Group):
    """What only the HTTP server needs. Keys stay here, out of reach of logs and /server_info."""

    title = "Server"

    tuned: str | None = setting(
        None, "Serve a folder that `ferrule tune` has written, beside its base model", metavar="DIR"
    )
    encoder: str = setting(
        DEFAULT_ENCODER,
        "The sentence encoder of `/v1/extract` and `--tuned`, or `none`; it is loaded at its first use",
        metavar="MODEL",
    )
    host: str = setting("127.0.0.1", "The address to listen on")
    port: int = setting(8000, "0 takes any free one")
    api_key: Sequence[str] = setting(
        (),
        "Keys that clients must send; `ps` shows a flag, but not a variable",
        secret=True,
        metavar="KEY",
        variables=["FERRULE_API_KEY", "VLLM_API_KEY"],
    )
    allowed_origins: Sequence[str] = setting(
        (),
        "Sites whose pages may call the server, such as `http://localhost:3000`; a JSON list, or with commas",
        metavar="JSON",
    )
    shutdown_timeout: float = setting(
        30.0,
        "How long SIGTERM waits for requests",
        limit=Limit(lambda seconds: 0 <= seconds < 10**9, "seconds, from 0 up"),
        metavar="SECONDS",
    )
    store: bool = setting(True, "Keep files, batches and responses in the data folder")
    data_dir: str | None = setting(
        None,
        "The data folder",
        default_text="one for each model under ~/.local/share/ferrule",
        metavar="FOLDER",
        variables=["FERRULE_DATA_DIR"],
    )
    store_max_gb: float = setting(5.0, "The most that the data folder may hold", limit=up_to(10**6), metavar="GIB")
    store_days: float = setting(30.0, "How long the data folder keeps a thing", limit=up_to(36500), metavar="DAYS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(key.strip() for key in self.api_key):
            raise StartupError("--api-key is empty; give a key, or leave the flag out.")


@dataclass(frozen=True, kw_only=True)
class WorkerSettings(Group):
    title = "Dynamo worker"

    role: str = setting("both", "Compute prompts, write answers, or both", choices=("both", "prefill", "decode"))
    use_worker_tokenizer: bool = setting(False, "Text in and out, with Ferrule's templates and tools")
    namespace: str = setting(
        "dynamo", "The namespace in which the frontend finds the worker", variables=["DYN_NAMESPACE"]
    )
    handover_timeout: float = setting(
        30.0,
        "How long a prompt's pages wait for a decode worker",
        limit=Limit(lambda seconds: 0 < seconds < 10**9, "seconds, above 0"),
        metavar="SECONDS",
    )
    dyn_tool_call_parser: str | None = setting(None, "The frontend's parser of tool calls", metavar="NAME")
    dyn_reasoning_parser: str | None = setting(None, "The frontend's parser of reasoning", metavar="NAME")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use_worker_tokenizer and (
            self.role != "both" or self.dyn_tool_call_parser or self.dyn_reasoning_parser
        ):
            raise StartupError(
                "--use-worker-tokenizer needs --role both and no --dyn- parser, since those work on tokens."
            )
