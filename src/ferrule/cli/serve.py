"""`ferrule serve`: its flags."""

from __future__ import annotations

import argparse
import dataclasses

from ferrule.config import CHOICES, Settings


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=f"a hub name or a folder (default {Settings.model})")
    add("--host", default="127.0.0.1", help="the address to listen on (default %(default)s)")
    add("--port", type=int, default=8000, help="0 takes any free one (default %(default)s)")
    add("--served-model-name", metavar="NAME", help="the model's name in the API (default MODEL)")
    add("--threads", type=int, metavar="N", help="default: the physical cores that this process may use")
    add("--max-model-len", type=int, metavar="N", help="tokens of prompt plus answer (default: the model's limit)")
    add("--max-num-seqs", type=int, metavar="N", help=f"sequences at once (default {Settings.max_num_seqs})")
    add("--max-num-batched-tokens", type=int, metavar="N", help="the most prompt tokens in one step")
    add("--max-logprobs", type=int, metavar="N", help=f"-1 lifts the limit (default {Settings.max_logprobs})")
    add("--quantization", choices=CHOICES["quantization"], help="int8 (default) packs weights as they load")
    add("--kv-cache-dtype", choices=CHOICES["kv_cache_dtype"], help="default float16")
    add("--kv-cache-memory-bytes", type=int, metavar="N", help="default: half of the memory that is left")
    add("--enable-prefix-caching", action=argparse.BooleanOptionalAction, help="on by default")
    add("--kernel", metavar="NAME", help="an instruction set, such as avx2 or portable (default: the best)")
    add("--grammar-backend", "--structured-outputs-config.backend", type=_backend, choices=CHOICES["grammar_backend"])
    add(
        "--grammar-timeout",
        type=float,
        metavar="SECONDS",
        help="to compile a constraint or check an answer (default 10)",
    )
    add("--constrained-json-whitespace-pattern", metavar="REGEX", help="default: one space after , and :")
    add("--constrained-json-disable-any-whitespace", action="store_true", help="always so, unless a request asks")
    add("--on-length", choices=CHOICES["on_length"], help="default: close, but error for tools and /v1/responses")
    add("--tool-call-parser", choices=CHOICES["tool_call_parser"], help="default: from the chat template")
    add("--reasoning-parser", choices=CHOICES["reasoning_parser"], help="default: from the chat template")
    parser.set_defaults(run=run)


def _backend(name: str) -> str:
    return "guidance" if name == "llguidance" else name


def run(options: argparse.Namespace) -> int:
    from ferrule.server.launch import serve

    given = {field.name: getattr(options, field.name, None) for field in dataclasses.fields(Settings)}
    settings = Settings(**{name: value for name, value in given.items() if value is not None})
    return serve(settings, options.host, options.port)
