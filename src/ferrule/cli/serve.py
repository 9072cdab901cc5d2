"""`ferrule serve`: its flags, in vLLM's and SGLang's spellings."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from typing import Any

from ferrule.core.errors import StartupError
from ferrule.core.settings import CHOICES, ServerSettings, Settings

# Flags of vLLM and SGLang that ask for what is so already.
_ALREADY_SO = (
    "--enforce-eager --disable-cuda-graph --disable-decode-cuda-graph --disable-prefill-cuda-graph "
    "--enable-auto-tool-choice --enable-chunked-prefill --enable-metrics --enable-cache-report "
    "--enable-prompt-tokens-details --enable-request-id-headers "
    "--constrained-json-disable-any-whitespace"
)
_DTYPES = {"half": "float16", "float": "float32"}


def declare(parser: argparse.ArgumentParser) -> None:
    for title, declare_group in (
        ("model", _model_flags),
        ("server", _server_flags),
        ("scheduling and memory", _engine_flags),
        ("constraints, tools and reasoning", _constraint_flags),
        ("adapters, embeddings and media", _input_flags),
        ("logs and traces", _observer_flags),
    ):
        declare_group(parser.add_argument_group(title).add_argument)
    for name in _ALREADY_SO.split():
        parser.add_argument(name, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument(
        "--tensor-parallel-size", "--tp-size", "--tp", "-tp", type=int, choices=[1], help=argparse.SUPPRESS
    )
    for name in ("--max-loras", "--max-cpu-loras", "--max-loras-per-batch"):  # a batch takes any number
        parser.add_argument(name, type=int, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def _model_flags(add: Any) -> None:
    add("positional_model", nargs="?", metavar="MODEL", help=f"a hub name or a folder (default {Settings.model})")
    add("--model", "--model-path", help="the same as MODEL")
    add("--served-model-name", metavar="NAME", help="the model's name in the API (default MODEL)")
    add("--tokenizer", "--tokenizer-path", metavar="MODEL", help="take the tokenizer and chat template from here")
    add("--skip-tokenizer-init", action="store_true", help="token ids in, and token ids out")
    add("--chat-template", metavar="FILE", help="a Jinja file, or the template itself")
    add("--generation-config", choices=CHOICES["generation_config"], help="vllm ignores the model's sampling defaults")
    add("--runner", choices=CHOICES["runner"], help="default: torch for a GPU or a family that cpu lacks, else cpu")
    add("--device", help="cpu, cuda, cuda:1 and so on (default: a GPU, if PyTorch sees one)")
    add("--dtype", type=lambda name: _DTYPES.get(name, name), choices=CHOICES["dtype"], help="turns int8 off")
    add("--trust-remote-code", action="store_true", help="run the Python code that comes with the model")
    add("--quantization", choices=CHOICES["quantization"], help="the CPU runner packs weights to int8 unless told none")
    add("--weight-cache", action=argparse.BooleanOptionalAction, help="keep packed weights on disk (on by default)")
    add("--kernel", metavar="NAME", help="an instruction set, such as avx2 or portable (default: the best)")
    add("--threads", type=int, metavar="N", help="default: the physical cores that this process may use")


def _server_flags(add: Any) -> None:
    add("--host", help=f"the address to listen on (default {ServerSettings.host})")
    add("--port", type=int, help=f"0 takes any free one (default {ServerSettings.port})")
    add("--api-key", nargs="+", action="extend", metavar="KEY", help="or set FERRULE_API_KEY, which `ps` does not show")
    add("--allowed-origins", type=_origins, metavar="JSON", help="a list of origins to allow by CORS (default: none)")
    add("--request-timeout", type=float, metavar="SECONDS", help="abort a request after this long (default: never)")
    add("--shutdown-timeout", type=float, metavar="SECONDS", help="how long SIGTERM waits for requests (default 30)")
    add("--max-logprobs", type=int, metavar="N", help=f"-1 lifts the limit (default {Settings.max_logprobs})")
    add("--allow-auto-truncate", action="store_true", help="lower max_tokens to what fits, instead of refusing")
    add("--incremental-streaming-output", action="store_true", help="/generate streams only what is new")


def _engine_flags(add: Any) -> None:
    add("--data-parallel-size", "--dp-size", "--dp", "-dp", type=int, metavar="N", help="replicas behind the one port")
    add("--max-model-len", "--context-length", type=int, metavar="N", help="tokens of prompt plus answer")
    add("--max-num-seqs", "--max-running-requests", type=int, metavar="N", help=f"default {Settings.max_num_seqs}")
    add(
        "--max-queued-requests",
        type=int,
        metavar="N",
        help=f"waiting sequences (default {Settings.max_queued_requests})",
    )
    add(
        "--max-num-batched-tokens",
        "--chunked-prefill-size",
        type=int,
        metavar="N",
        help="the most prompt tokens in a step",
    )
    add("--kv-cache-dtype", choices=CHOICES["kv_cache_dtype"])
    add("--kv-cache-memory-bytes", type=int, metavar="N", help="default: half of the memory that is left")
    share = "of the available memory, for weights and KV cache"
    add("--gpu-memory-utilization", "--mem-fraction-static", type=float, metavar="SHARE", help=share)
    add("--enable-prefix-caching", action=argparse.BooleanOptionalAction, help="on by default")
    add(
        "--disable-radix-cache", dest="enable_prefix_caching", action="store_false", default=None, help="turns that off"
    )
    add("--prefix-cache-bytes", type=int, metavar="N", help="of pages kept only for their prefixes (default 2 GiB)")
    add("--speculation", action=argparse.BooleanOptionalAction, help="guess tokens ahead (on by default)")
    add("--scheduling-policy", choices=CHOICES["scheduling_policy"], help="fcfs refuses priorities (default priority)")
    add("--enable-priority-scheduling", action="store_true", help="a higher priority runs first, not a lower one")


def _constraint_flags(add: Any) -> None:
    add(
        "--grammar-backend",
        "--structured-outputs-config.backend",
        "--guided-decoding-backend",
        type=lambda name: "guidance" if name == "llguidance" else name,
        choices=CHOICES["grammar_backend"],
    )
    add(
        "--grammar-timeout",
        type=float,
        metavar="SECONDS",
        help="to compile a constraint or check an answer (default 10)",
    )
    add("--constrained-json-whitespace-pattern", metavar="REGEX", help="default: one space after , and :")
    add("--on-length", choices=CHOICES["on_length"], help="default: close, but error for tools and /v1/responses")
    add("--tool-call-parser", choices=CHOICES["tool_call_parser"], help="default: from the chat template")
    add("--reasoning-parser", choices=CHOICES["reasoning_parser"], help="default: from the chat template")


def _input_flags(add: Any) -> None:
    add("--enable-lora", action="store_true", help="take LoRA adapters")
    add("--lora-modules", "--lora-paths", nargs="+", action="extend", type=_named_path, metavar="NAME=PATH")
    add("--max-lora-rank", type=int, metavar="N", help=f"default {Settings.max_lora_rank}")
    add("--enable-prompt-embeds", action="store_true", help="take prompt_embeds, which PyTorch unpacks")
    add("--allow-embedding-token-ids", action="store_true", help="take token ids on /v1/embeddings")
    add(
        "--allowed-media-domains",
        nargs="+",
        action="extend",
        metavar="HOST",
        help="fetch media from these (default: none)",
    )
    add("--allowed-local-media-path", metavar="FOLDER", help="read file: URLs from within this (default: nowhere)")
    add("--mm-processor-cache-gb", type=float, metavar="GIB", help="for encoded images; 0 is off (default 1)")
    add("--mm-processor-kwargs", type=_json_object, metavar="JSON", help="settings of the model's image processor")


def _observer_flags(add: Any) -> None:
    add("--log-requests", "--enable-log-requests", action=argparse.BooleanOptionalAction, help="off by default")
    add("--log-requests-level", type=int, choices=range(4), help="2 (default) and 3 hold prompts and answers")
    add("--log-requests-format", choices=["text", "json"])
    add("--log-requests-target", nargs="+", action="extend", metavar="TARGET", help="stdout (default), or folders")
    add("--otlp-traces-endpoint", metavar="URL", help="send OpenTelemetry spans here")
    add("--enable-trace", action="store_true", help="send them to localhost:4317, unless an endpoint is given")


def _json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("should be a JSON object")
    return value


def _named_path(text: str) -> tuple[str, str]:
    if not text.startswith("{"):
        name, _, path = text.partition("=")
        return name, path or name
    entry = _json_object(text)
    match [entry.get(key, entry.get(f"lora_{key}")) for key in ("name", "path")]:
        case [str(name), str(path)]:
            return name, path
    raise argparse.ArgumentTypeError("needs a name and a path")


def _origins(text: str) -> list[str]:
    origins = json.loads(text) if text.startswith("[") else text.split(",")
    return [str(origin) for origin in origins]


def settings_from(options: argparse.Namespace) -> tuple[Settings, ServerSettings]:
    if options.model and options.positional_model:
        raise StartupError(f"Both {options.positional_model!r} and --model name a model; give one.")
    implied = {
        "model": options.positional_model,
        "otlp_traces_endpoint": "localhost:4317" if options.enable_trace else None,
    }
    if key := os.environ.get("FERRULE_API_KEY") or os.environ.get("VLLM_API_KEY"):
        implied["api_key"] = [key]
    given = {name: value for source in (implied, vars(options)) for name, value in source.items() if value is not None}
    modules = given.pop("lora_modules", [])
    if len(dict(modules)) < len(modules):
        raise StartupError("--lora-modules gives two adapters one name; rename one.")
    given["lora_modules"] = dict(modules)
    return filled(Settings, given), filled(ServerSettings, given)


def filled(kind: Any, given: dict[str, Any]) -> Any:
    names = (field.name for field in dataclasses.fields(kind))
    return kind(**{name: given[name] for name in names if given.get(name) is not None})


def run(options: argparse.Namespace) -> int:
    settings, server_settings = settings_from(options)
    if settings.data_parallel_size > 1:
        from ferrule.cluster.launch import serve_replicas

        return serve_replicas(settings, server_settings)
    from ferrule.server.launch import serve

    return serve(settings, server_settings)
