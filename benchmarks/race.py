"""Races Ferrule against other servers, which take turns, and prints a Markdown table of medians."""

from __future__ import annotations

import argparse
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from random import Random

import psutil

from benchmarks import MEASURED_MODEL
from benchmarks.chart import bar_chart
from benchmarks.real_work import prose, real_workloads
from benchmarks.servers import ferrule_command, ik_command, llama_command, running
from ferrule.bench.client import Client
from ferrule.bench.workloads import WORKLOADS, Round, Workload, extract, summary
from ferrule.core.machine import usable_cores
from ferrule.core.types import Json

CHARTED = ("receipts8", "items1", "contract1", "calls1", "decode1")


def wait_until_idle() -> None:
    """Some servers spin for seconds after their last answer."""
    for _ in range(50):
        if psutil.cpu_percent(0.1) < 15:
            return


def take_turns(clients: dict[str, Client], label: str, workload: Workload, rounds: int) -> dict[str, list[Round]]:
    """The machine's speed drifts, so each round runs on every server before the next begins."""
    results: dict[str, list[Round]] = {name: [] for name in clients}
    for number in range(rounds):
        for name, client in clients.items():
            wait_until_idle()
            results[name].append(workload(client, Random(f"{label} {number}")))
    return results


def cell(figures: Json, ours: Json) -> str:
    ratio = "" if figures is ours or not figures["rate"] else f" (**{ours['rate'] / figures['rate']:.2f}x**)"
    right = "" if figures["fields_right"] is None else f", {figures['fields_right']:.1%} right"
    return f"{figures['rate']:.3g}{ratio}{right}"


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=MEASURED_MODEL, help="a hub name, a folder or a GGUF file")
    add("--llama-server", default="llama-server", metavar="PATH")
    add("--ik-server", metavar="PATH", help="race ik_llama.cpp on each file too")
    add("--gguf", action="append", default=[], metavar="TYPE=FILE", help="race llama.cpp on this file")
    add(
        "--same-file", action="append", default=[], metavar="TYPE", help="Ferrule runs this file too, against its peers"
    )
    add("--peer", action="append", default=[], metavar="NAME=URL", help="race a running server")
    add("--variant", action="append", default=[], metavar="NAME=FLAGS", help="race Ferrule itself")
    add("--data", type=Path, help="a folder of labelled tasks, for the workloads on real texts")
    add("--flags", default="", help="for every Ferrule")
    add("--llama-flags", action="append", default=[], metavar="TYPE=FLAGS", help="for llama.cpp on that file")
    add("--only", metavar="WORKLOAD,...")
    add("--rounds", type=int, default=5)
    add("--threads", type=int, default=usable_cores())
    add("--chart", type=Path, metavar="FILE", help="draw the ratios to llama.cpp as SVG")
    return parser.parse_args()


def line_up(options: argparse.Namespace) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Each server's command, and for some the Ferrule that they are compared with, if not the first."""
    commands, rivals = {"Ferrule": ferrule_command(options.model, options.threads, options.flags.split())}, {}
    llama_flags = dict(item.split("=", 1) for item in options.llama_flags)
    for kind, file in (item.split("=", 1) for item in options.gguf):
        peers = {
            f"llama.cpp {kind}": llama_command(options.llama_server, file, options.threads)
            + llama_flags.get(kind, "").split()
        }
        if options.ik_server:
            peers[f"ik_llama.cpp {kind}"] = ik_command(options.ik_server, file, options.threads)
        if kind in options.same_file:
            ours = f"Ferrule {kind}"
            commands[ours] = ferrule_command(file, options.threads, options.flags.split())
            rivals |= dict.fromkeys([ours, *peers], ours)
        commands |= peers
    for name, flags in (item.split("=", 1) for item in options.variant):
        commands[name] = ferrule_command(options.model, options.threads, flags.split())
    return commands, rivals


def main() -> None:
    options = read_options()
    commands, rivals = line_up(options)
    workloads = real_workloads(options.data) | WORKLOADS | {"prose1": ("tok/s", prose)}
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    with ExitStack() as stack:
        clients = {name: stack.enter_context(running(command))[0] for name, command in commands.items()}
        clients |= {name: Client(url) for name, url in (item.split("=", 1) for item in options.peer)}
        for client in clients.values():
            extract(client, Random("warm-up"), clients=1, documents=1)
        print("| Workload |", " | ".join(clients), "|\n|---|" + "---|" * len(clients))
        for label in options.only.split(",") if options.only else workloads:
            unit, workload = workloads[label]
            results = take_turns(clients, label, workload, options.rounds)
            row = {name: summary(rounds) for name, rounds in results.items()}
            ours = {name: row[rivals.get(name, "Ferrule")] for name in row}
            print(f"| `{label}`, {unit} |", *(f"{cell(row[name], ours[name])} |" for name in row), flush=True)
            for name in row:
                if name.startswith("llama.cpp") and row[name]["rate"] and label in CHARTED:
                    legend = f"{name}, " + ("on the same file" if name in rivals else "with our own 8 bits")
                    ratios[legend][label] = ours[name]["rate"] / row[name]["rate"]
    if options.chart:
        options.chart.write_text(bar_chart(ratios))


if __name__ == "__main__":
    main()
