"""Races Ferrule against other servers, which take turns, and prints a Markdown table of medians."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path
from random import Random

from benchmarks.chart import bar_chart
from benchmarks.servers import ferrule_command, llama_command, running
from ferrule.bench.client import Client
from ferrule.bench.workloads import WORKLOADS, Round, Workload, extract, summary
from ferrule.core.machine import usable_cores
from ferrule.core.settings import DEFAULT_MODEL
from ferrule.core.types import Json


def take_turns(clients: dict[str, Client], label: str, workload: Workload, rounds: int) -> dict[str, list[Round]]:
    """The machine's speed drifts, so each round runs on every server before the next begins."""
    results: dict[str, list[Round]] = {name: [] for name in clients}
    for number in range(rounds):
        for name, client in clients.items():
            results[name].append(workload(client, Random(f"{label} {number}")))
    return results


def cell(figures: Json, ours: Json) -> str:
    ratio = "" if figures is ours or not figures["rate"] else f" (**{ours['rate'] / figures['rate']:.2f}x**)"
    right = "" if figures["fields_right"] is None else f", {figures['fields_right']:.1%} right"
    return f"{figures['rate']:.3g}{ratio}{right}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--llama-server", default="llama-server", metavar="PATH")
    parser.add_argument("--gguf", action="append", default=[], metavar="NAME=FILE", help="race llama.cpp on this file")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=URL", help="race a running server")
    parser.add_argument("--variant", action="append", default=[], metavar="NAME=FLAGS", help="race Ferrule itself")
    parser.add_argument("--only", default=",".join(WORKLOADS), metavar="WORKLOAD,...")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios to the first peer as SVG")
    options = parser.parse_args()

    commands = {"Ferrule": ferrule_command(options.model, options.threads)}
    for name, file in (item.split("=", 1) for item in options.gguf):
        commands[name] = llama_command(options.llama_server, file, options.threads)
    for name, flags in (item.split("=", 1) for item in options.variant):
        commands[name] = ferrule_command(options.model, options.threads, flags.split())
    with ExitStack() as stack:
        clients = {name: stack.enter_context(running(command))[0] for name, command in commands.items()}
        clients |= {name: Client(url) for name, url in (item.split("=", 1) for item in options.peer)}
        for client in clients.values():
            extract(client, Random("warm-up"), clients=1, documents=1)
        print("| Workload |", " | ".join(clients), "|\n|---|" + "---|" * len(clients))
        report = {}
        for label in options.only.split(","):
            unit, workload = WORKLOADS[label]
            results = take_turns(clients, label, workload, options.rounds)
            report[label] = row = {name: summary(rounds) for name, rounds in results.items()}
            print(f"| `{label}`, {unit} |", *(f"{cell(each, row['Ferrule'])} |" for each in row.values()), flush=True)
    if options.chart:
        peer = list(clients)[1]
        ratios = {label: row["Ferrule"]["rate"] / row[peer]["rate"] for label, row in report.items()}
        options.chart.write_text(bar_chart(ratios, peer))


if __name__ == "__main__":
    main()
