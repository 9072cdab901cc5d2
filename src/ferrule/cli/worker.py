"""`ferrule worker`: an engine under NVIDIA Dynamo's frontend."""

from __future__ import annotations

import argparse
import importlib.util
from dataclasses import replace

from ferrule.cli import serve
from ferrule.cli.flags import add_group, filled
from ferrule.core.errors import StartupError, install_hint
from ferrule.core.setting_spec import flag
from ferrule.core.settings import WorkerSettings

# In token mode the frontend renders, parses and names the model, so these would do nothing.
_NEED_OUR_TOKENIZER = ("chat_template", "tokenizer", "tool_call_parser")
_SAME_PARSERS = ("qwen3", "deepseek_r1", "mistral", "gemma4")  # of reasoning, in Dynamo and here


def declare(parser: argparse.ArgumentParser) -> None:
    add_group(parser, WorkerSettings)
    serve.declare(parser)
    parser.set_defaults(run=run, port=0)


def run(options: argparse.Namespace) -> int:
    if options.tuned:
        raise StartupError("A worker takes no --tuned; use `ferrule serve`.")
    settings, server_settings = serve.settings_from(options)
    own = filled(WorkerSettings, vars(options))
    if settings.data_parallel_size > 1 or settings.enable_lora or settings.enable_priority_scheduling:
        raise StartupError("A worker takes no --data-parallel-size, --enable-lora or --enable-priority-scheduling.")
    if own.role != "both" and not settings.enable_prefix_caching:
        raise StartupError(f"--role {own.role} hands pages over through the prefix cache; leave that on.")
    if not own.use_worker_tokenizer and (idle := [name for name in _NEED_OUR_TOKENIZER if getattr(settings, name)]):
        raise StartupError(f"{flag(idle[0])} needs --use-worker-tokenizer; otherwise Dynamo's frontend does that work.")
    if settings.reasoning_parser and not (own.use_worker_tokenizer or own.dyn_reasoning_parser):
        raise StartupError("--reasoning-parser needs --use-worker-tokenizer or --dyn-reasoning-parser.")
    if own.dyn_reasoning_parser in _SAME_PARSERS and not settings.reasoning_parser:
        settings = replace(settings, reasoning_parser=own.dyn_reasoning_parser)
    if not importlib.util.find_spec("dynamo"):
        raise StartupError(f"A worker needs Dynamo's runtime; {install_hint('dynamo')}")
    from ferrule.cluster.dynamo.worker import DynamoWorker
    from ferrule.server.launch import serve as launch

    return launch(settings, server_settings, DynamoWorker(own))
