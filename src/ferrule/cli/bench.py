"""`ferrule bench`: the project's own workloads, against any OpenAI-compatible server."""

from __future__ import annotations

import argparse
import json

from ferrule.cli.common import API_KEY_HELP, positive
from ferrule.core.errors import FerruleError, StartupError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL")
    parser.add_argument("--model", help="default: the server's first")
    parser.add_argument("--api-key", help=API_KEY_HELP)
    parser.add_argument(
        "--only", metavar="NAME,...", help="of extract1, extract16, letters1, decode1, decode16, prefill"
    )
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="default %(default)s")
    parser.add_argument("--json", action="store_true", help="print one object for each workload")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from random import Random

    from ferrule.bench.client import Client
    from ferrule.bench.workloads import WORKLOADS, extract, summary

    names = options.only.split(",") if options.only else list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise StartupError(f"There is no workload {unknown[0]!r}; choose among {', '.join(WORKLOADS)}.")
    client, status = Client(options.url, options.api_key, options.model), 0
    rng = Random()  # unseeded, so that no run repeats a cached prompt
    for name in names:
        unit, workload = WORKLOADS[name]
        try:
            if name.startswith("extract"):
                extract(client, rng, clients=1, documents=1)  # compiles the schema
            figures = summary([workload(client, rng) for _ in range(options.rounds)])
            right = "" if figures["fields_right"] is None else f", {figures['fields_right']:.1%} of fields right"
            line = f"{figures['rate']:8.4g} {unit}{right}"
        except FerruleError as error:
            figures, line, status = {"error": str(error)}, f"failed: {error}", 1
        print(
            json.dumps({"workload": name, "unit": unit} | figures) if options.json else f"{name:10} {line}", flush=True
        )
    return status
