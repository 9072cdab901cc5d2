"""Batches: their speed beside `ferrule extract`, a live request beside one, and memory at ten times the lines."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import median

import httpx
import psutil

from benchmarks.servers import ferrule_command, running
from ferrule.bench.client import Client
from ferrule.bench.workloads import GIVEN_NAMES, HOTELS, SURNAMES, TOWNS, closed_object
from ferrule.client.remote import CHAT, response_format
from ferrule.core.types import Json
from ferrule.extraction.task import Task

SCHEMA = closed_object(city={"type": "string", "enum": TOWNS})
KILLS = 2
_POLL_SECONDS = 0.25


def texts(count: int, sentences: int = 1) -> Iterator[str]:
    """Each starts with its number, since the few names would otherwise come from the prefix cache."""
    for number in range(count):
        pick = Random(number).choice
        yield f"{number}. " + " ".join(
            f"{pick(GIVEN_NAMES)} {pick(SURNAMES)} stays at the {pick(HOTELS)} in {pick(TOWNS)}."
            for _ in range(sentences)
        )


def bodies(count: int, sentences: int = 1) -> Iterator[Json]:
    """What `ferrule extract` asks for the same texts."""
    system = {"role": "system", "content": Task(SCHEMA).system}
    for text in texts(count, sentences):
        messages = [system, {"role": "user", "content": text}]
        yield {"messages": messages, "response_format": response_format(SCHEMA), "temperature": 0}


@contextmanager
def server(options: argparse.Namespace, folder: Path) -> Iterator[tuple[Client, subprocess.Popen[bytes]]]:
    with running(ferrule_command(options.model, options.threads, ["--data-dir", str(folder), *options.flags])) as up:
        yield up


def submit(client: Client, requests: Iterable[Json]) -> str:
    content = "".join(json.dumps({"custom_id": str(n), "body": body}) + "\n" for n, body in enumerate(requests))
    upload = httpx.post(f"{client.url}/v1/files", data={"purpose": "batch"}, files={"file": content.encode()})
    fields = {"input_file_id": upload.raise_for_status().json()["id"], "endpoint": CHAT}
    return f"/v1/batches/{httpx.post(f'{client.url}/v1/batches', json=fields).raise_for_status().json()['id']}"


def wait_for(client: Client, batch: str, lines: int) -> Json:
    while (state := client.get(batch))["request_counts"]["completed"] < lines:
        assert not state["errors"] and not state["request_counts"]["failed"], state
        time.sleep(_POLL_SECONDS)
    return state


def answers(client: Client, state: Json) -> list[str]:
    """Checks that each line has its result, once."""
    content = httpx.get(f"{client.url}/v1/files/{state['output_file_id']}/content").content
    results = [json.loads(line) for line in content.splitlines()]
    assert [each["custom_id"] for each in results] == list(map(str, range(state["request_counts"]["total"])))
    return [each["response"]["body"]["choices"][0]["message"]["content"] for each in results]


def extract_all(options: argparse.Namespace, folder: Path) -> tuple[float, list[Json]]:
    command = [sys.executable, "-m", "ferrule", "extract", "--schema", "schema.json", "in.txt", "-o", "out.jsonl"]
    command += ["--model", options.model, "--threads", str(options.threads)]
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "in.txt").write_text("\n".join(texts(options.lines)))
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, stderr=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - began
    return seconds, [json.loads(line)["data"] for line in (folder / "out.jsonl").read_text().splitlines()]


def killed_batch(options: argparse.Namespace, folder: Path) -> tuple[float, list[Json]]:
    began, batch = time.perf_counter(), ""
    for part in range(1, KILLS + 1):
        with server(options, folder) as (client, process):
            batch = batch or submit(client, bodies(options.lines))
            wait_for(client, batch, options.lines * part // (KILLS + 1))
            process.kill()
    with server(options, folder) as (client, _):
        written = answers(client, wait_for(client, batch, options.lines))
        return time.perf_counter() - began, [json.loads(text) for text in written]


def speed(options: argparse.Namespace, folder: Path) -> None:
    """The two take turns to go first, since a machine's speed drifts."""
    with server(options, folder / "unused"):  # so that neither has to pack the weights
        pass
    ratios = []
    for number in range(options.rounds):
        (own := folder / str(number)).mkdir()
        order = (killed_batch, extract_all) if number % 2 else (extract_all, killed_batch)
        results = {way: way(options, own) for way in order}
        (alone, extracted), (seconds, written) = results[extract_all], results[killed_batch]
        same = sum(left == right for left, right in zip(written, extracted, strict=True))
        ratios.append(alone / seconds)
        times = f"ferrule extract: {alone:.1f} s. The batch, killed {KILLS} times: {seconds:.1f} s."
        print(f"{times} Each result came once; {same} of {options.lines} records are the same.", flush=True)
    print(f"The batch has {median(ratios):.2f} of the speed, from {min(ratios):.2f} to {max(ratios):.2f}.")


def live(options: argparse.Namespace, folder: Path) -> None:
    def first_tokens(seed: int) -> str:
        waits = []
        for text in list(texts(seed + 20))[seed:]:
            waits.append(client.arrivals({"prompt": text, "max_tokens": 4, "min_tokens": 4, "temperature": 0})[0])
            time.sleep(0.4)  # the batch fills the engine again
        return f"median {median(waits):.2f} s, longest {max(waits):.2f} s"

    with server(options, folder) as (client, _):
        print(f"First token, alone: {first_tokens(0)}")
        for sentences in (1, 25, 100):
            wait_for(client, batch := submit(client, bodies(options.lines, sentences)), 1)
            print(f"Beside a batch with texts of {sentences} sentences: {first_tokens(20 * sentences)}", flush=True)
            httpx.post(f"{client.url}{batch}/cancel").raise_for_status()  # so it was still running


def memory(options: argparse.Namespace, folder: Path) -> None:
    for lines in (options.lines, 10 * options.lines):
        with server(options, folder / str(lines)) as (client, process):
            answers(client, wait_for(client, submit(client, bodies(lines)), lines))
            pids = [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]
            print(f"{lines} lines: at most {sum(map(peak_megabytes, pids)):.0f} MB", flush=True)


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parts = {each.__name__: each for each in (speed, live, memory)}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ferrule serve`.")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--lines", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=6, help="of `speed`")
    parser.add_argument("--threads", type=int, default=2)
    options, flags = parser.parse_known_args()
    options.flags = flags
    with tempfile.TemporaryDirectory() as name:
        parts[options.part](options, Path(name))


if __name__ == "__main__":
    main()
