"""`ferrule serve`. Most of its flags follow from the settings; the others are vLLM's and SGLang's shorthands."""

from __future__ import annotations

import argparse
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.cli.flags import add_group, filled
from ferrule.core.errors import StartupError
from ferrule.core.settings import (
    DEFAULT_ENCODER,
    GROUPS,
    EngineSettings,
    ModelSettings,
    ObserverSettings,
    ServerSettings,
    Settings,
)

# Flags of vLLM and SGLang that ask for what is so already.
_ALREADY_SO = (
    "--disable-cuda-graph --disable-decode-cuda-graph --disable-prefill-cuda-graph "
    "--enable-auto-tool-choice --enable-chunked-prefill --enable-metrics --enable-cache-report "
    "--enable-prompt-tokens-details --enable-request-id-headers "
    "--constrained-json-disable-any-whitespace"
)


def declare(parser: argparse.ArgumentParser) -> None:
    add = {group: add_group(parser, group).add_argument for group in (ServerSettings, *GROUPS)}
    add[ModelSettings]("positional_model", nargs="?", metavar="MODEL", help="The same as --model")
    add[EngineSettings](
        "--disable-radix-cache",
        dest="enable_prefix_caching",
        action="store_false",
        default=None,
        help="The same as --no-enable-prefix-caching",
    )
    add[ObserverSettings](
        "--enable-trace", action="store_true", help="Send spans to localhost:4317, unless an endpoint is given"
    )
    for name in _ALREADY_SO.split():
        parser.add_argument(name, action="store_true", help=argparse.SUPPRESS)
    for name in ("--max-loras", "--max-cpu-loras", "--max-loras-per-batch"):  # a batch takes any number
        parser.add_argument(name, type=int, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def settings_from(options: argparse.Namespace) -> tuple[Settings, ServerSettings]:
    if options.model and options.positional_model:
        raise StartupError(f"Both {options.positional_model!r} and --model name a model; give one.")
    implied = {
        "model": options.positional_model,
        "otlp_traces_endpoint": "localhost:4317" if options.enable_trace else None,
    }
    given = {name: value for source in (implied, vars(options)) for name, value in source.items() if value is not None}
    modules = given.pop("lora_modules", [])
    if len(dict(modules)) < len(modules):
        raise StartupError("--lora-modules gives two adapters one name; rename one.")
    given["lora_modules"] = dict(modules)
    if options.tuned:
        from ferrule.extraction.folder import read_tuned

        if given.get("data_parallel_size", 1) > 1 or given.get("skip_tokenizer_init"):
            raise StartupError("--tuned takes no --data-parallel-size or --skip-tokenizer-init; leave that out.")
        given = read_tuned(options.tuned).engine_settings(given, given.get("encoder", DEFAULT_ENCODER))
    return filled(Settings, given), filled(ServerSettings, given)


def run(options: argparse.Namespace) -> int:
    settings, server_settings = settings_from(options)
    if settings.data_parallel_size > 1:
        from ferrule.cluster.launch import serve_replicas

        return serve_replicas(settings, server_settings)
    with _uncollected():
        from ferrule.server.launch import serve

    return serve(settings, server_settings)


@contextmanager
def _uncollected() -> Iterator[None]:
    """For imports: what they make lives as long as the server, so collections would only take time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
