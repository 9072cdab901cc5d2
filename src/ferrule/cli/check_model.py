"""`ferrule check-model`: tells whether a model would run and what it needs, without downloading its weights."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ferrule.cli.flags import add_flag, filled
from ferrule.core.errors import StartupError, install_hint
from ferrule.core.settings import Settings

if TYPE_CHECKING:
    from ferrule.runners.survey import Survey

_FLAGS = ["revision", "tokenizer", "runner", "dtype", "quantization", "max_model_len", "trust_remote_code"]
_FLAGS += ["tensor_parallel_size"]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a folder, a GGUF file, or OWNER/REPO:TYPE")
    parser.add_argument("--verify", action="store_true", help="load it, and compare its output with Transformers'")
    parser.add_argument("--json", action="store_true", help="print the findings as one JSON object")
    section = parser.add_argument_group("as for `ferrule serve`")
    for name in _FLAGS:
        add_flag(section, Settings, name)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import json
    from dataclasses import asdict

    from ferrule.core import machine
    from ferrule.runners.survey import survey

    if options.verify and not machine.has_torch():
        raise StartupError(f"--verify needs Transformers; {install_hint('torch')}")
    found = survey(filled(Settings, vars(options)))
    if not options.json:
        print(
            "\n".join(f"{label + ':':14}{text}" for label, text in _lines(found, machine.available_memory())),
            flush=True,
        )
    comparison = None
    if options.verify and not found.missing:
        from ferrule.library.verification import verify

        given = {name: value for name in _FLAGS if (value := getattr(options, name)) is not None}
        comparison = verify(options.model, str(found.task), given)
    if options.json:
        print(json.dumps(asdict(found) | {"comparison": comparison and asdict(comparison)}))
    elif comparison:
        verdict = "agrees with" if comparison.agrees else "DIFFERS from"
        print(f"It {verdict} Transformers: {comparison.measure} is {comparison.value:.2g} (limit {comparison.limit}).")
    return 1 if found.missing or (comparison and not comparison.agrees) else 0


def _lines(found: Survey, available: int) -> Iterator[tuple[str, str]]:
    yield "Model", found.model + (f" at {found.revision}" if found.revision else "")
    if found.architecture:
        yield "Architecture", found.architecture
    if found.runner:
        yield "Runner", found.runner + (f" ({found.reason})" if found.reason else "")
        yield "Task", f"{found.task}, with a context of {found.context:,} tokens"
    if found.memory_bytes and found.weight_bytes:
        yield "Weights", _megabytes(found.weight_bytes)
        if found.cache_bytes:
            yield "KV cache", f"{_megabytes(found.cache_bytes)} for a request of {found.cache_tokens:,} tokens"
        fit = "" if found.memory_bytes <= available else "only "
        where = ", on GPUs" if found.runner == "gpu" else f"; {fit}{_megabytes(available)} is available"
        yield "Memory", f"about {_megabytes(found.memory_bytes)} in all{where}"
        if found.ranks > 1:
            yield "Ranks", f"{found.ranks}, each with about {_megabytes(found.memory_bytes // found.ranks)}"
    for kind, name in found.formats.items():
        yield kind.capitalize(), name
    if found.task == "generate" and not (found.formats or found.missing):
        yield "Chat", "it has no template, so it takes plain prompts only"
    for lack in found.missing:
        yield "Cannot run", lack


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
