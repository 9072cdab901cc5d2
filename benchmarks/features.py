"""Times every feature through every door, on one text and on many, and gives the share of time outside the model.

TASK is a folder with schema.json and labelled rows, and DIR is what `ferrule tune` made of it. A feature joins by a
function in FEATURES, which yields a `Trial` for each of its doors.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import pandas as pd
from reportlab.pdfgen.canvas import Canvas

from benchmarks import model_clock
from benchmarks.real_work import common_schema, labelled_rows
from benchmarks.servers import running
from ferrule import LLM, Extractor, SamplingParams
from ferrule.bench.client import Client, timed
from ferrule.bench.workloads import structured
from ferrule.core.settings import DEFAULT_MODEL
from ferrule.core.types import Json
from ferrule.extraction.folder import read_tuned
from ferrule.server.projects.routes import PROJECTS_PATH

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
CLOCKED = [sys.executable, "-m", "benchmarks.model_clock"]
GENERATED, ENCODED, READ = 24, 1000, 200  # texts in a large input
PER_REQUEST, CLIENTS = 50, 8
SMALL_ROUNDS, SETTLING_SECONDS = 9, 2


class Trial(NamedTuple):
    door: str
    most: int
    run: Callable[[list[str]], object] | None = None
    command: Callable[[list[str]], list[object]] | None = None  # writes the input, and gives the arguments


@dataclass
class Bench:
    task: Path
    tuned: Path
    model: str
    work: Path

    @contextmanager
    def served(self, *arguments: object) -> Iterator[Client]:
        with running([*CLOCKED, "serve", *map(str, arguments)]) as (client, _):
            yield client

    def table(self, texts: list[str], suffix: str) -> Path:
        frame, path = pd.DataFrame({"text": texts}), self.work / f"in.{suffix}"
        {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix](path, index=False)
        return path

    def pdfs(self, texts: list[str]) -> list[Path]:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        for index, text in enumerate(texts):
            canvas = Canvas(str(folder / f"{index}.pdf"))
            lines = canvas.beginText(40, 820)
            lines.setFont("Helvetica", 5)
            lines.textLines(text)
            canvas.drawText(lines)
            canvas.save()
        return sorted(folder.iterdir())

    def extracting(self, source: Path, suffix: str, *flags: object) -> list[object]:
        output = self.work / f"out.{suffix}"
        return ["extract", *(flags or ("--tuned", self.tuned)), source, "-o", output, "--overwrite"]


def posting(client: Client, path: str, body: Callable[[list[str]], Json]) -> Callable[[list[str]], object]:
    def post(texts: list[str]) -> None:
        parts = [texts[first : first + PER_REQUEST] for first in range(0, len(texts), PER_REQUEST)]
        timed(lambda part: client.post(path, body(part)), parts, 2)

    return post


def chats(bench: Bench, request: Callable[[str], Json], **arguments: object) -> Iterator[Trial]:
    with LLM(bench.model, on_length="close") as llm:
        example = request("")
        schema = example.get("response_format", {}).get("json_schema", {}).get("schema")
        params = SamplingParams(
            temperature=0, max_tokens=example["max_tokens"], structured_outputs=schema and {"json": schema}
        )
        yield Trial(
            "Python",
            GENERATED,
            lambda texts: llm.chat([request(text)["messages"] for text in texts], params, **arguments),
        )
    with bench.served(bench.model, "--on-length", "close") as client:
        yield Trial("HTTP", GENERATED, lambda texts: timed(client.ask, list(map(request, texts)), CLIENTS))


def asking(prompt: str) -> Json:
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": 64, "temperature": 0}


def free_text(bench: Bench) -> Iterator[Trial]:
    return chats(bench, lambda text: asking(f"{text}\n\nDescribe this text."))


def json_schema(bench: Bench) -> Iterator[Trial]:
    schema = common_schema(bench.task)
    return chats(bench, lambda text: structured("Extract the record.", text, schema))


def tools(bench: Bench) -> Iterator[Trial]:
    tool = {"type": "function", "function": {"name": "save", "parameters": common_schema(bench.task)}}
    return chats(bench, lambda text: asking(f"{text}\n\nSave it.") | {"tools": [tool], "max_tokens": 256}, tools=[tool])


def decisions(bench: Bench) -> Iterator[Trial]:
    topics = ("money", "food", "a date", "a place", "a person", "a complaint", "a refund", "travel")
    questions = {topic: {"type": "noul", "instructions": f"Does it mention {topic}?"} for topic in topics}
    with LLM(bench.model) as llm:
        yield Trial("Python", GENERATED, lambda texts: timed(lambda text: llm.decide(text, questions), texts, CLIENTS))
    with bench.served(bench.model) as client:

        def post(text: str) -> None:
            client.post("/v1/systemone", {"state": text, "questions": questions})

        yield Trial("HTTP", GENERATED, lambda texts: timed(post, texts, CLIENTS))


def untaught_extraction(bench: Bench) -> Iterator[Trial]:
    file = bench.task / "schema.json"
    schema = json.loads(file.read_text())
    with Extractor(schema, model=bench.model) as extractor:
        yield Trial("Python", GENERATED, lambda texts: extractor.extract(texts, use_tqdm=False))
    with bench.served(bench.model) as client:
        yield Trial("HTTP", GENERATED, posting(client, "/v1/extract", lambda texts: {"texts": texts, "schema": schema}))
    flags = ("--schema", file, "--model", bench.model)
    yield Trial(
        "Command", GENERATED, command=lambda texts: bench.extracting(bench.table(texts, "csv"), "jsonl", *flags)
    )


def embeddings(bench: Bench) -> Iterator[Trial]:
    with LLM(EMBEDDER) as llm:
        yield Trial("Python", ENCODED, lambda texts: llm.embed(texts, truncate_prompt_tokens=-1))
    fields = {"truncate_prompt_tokens": -1, "encoding_format": "base64"}  # as OpenAI's client asks
    with bench.served(EMBEDDER) as client:
        yield Trial("HTTP", ENCODED, posting(client, "/v1/embeddings", lambda texts: {"input": texts} | fields))


def reranking(bench: Bench) -> Iterator[Trial]:
    fields = {"query": "How much was paid, and when?", "truncate_prompt_tokens": -1}
    with LLM(RERANKER) as llm:
        yield Trial("Python", ENCODED, lambda texts: llm.score(fields["query"], texts, truncate_prompt_tokens=-1))
    with bench.served(RERANKER) as client:
        yield Trial("HTTP", ENCODED, posting(client, "/v1/rerank", lambda texts: {"documents": texts} | fields))


def tuned_extraction(bench: Bench) -> Iterator[Trial]:
    with Extractor.load(bench.tuned) as extractor:
        yield Trial("Python", ENCODED, lambda texts: extractor.extract(texts, use_tqdm=False))
        yield Trial("Python, a data frame", ENCODED, lambda texts: extractor(pd.DataFrame({"text": texts})))
    with bench.served("--tuned", bench.tuned) as client:
        yield Trial("HTTP", ENCODED, posting(client, "/v1/extract", lambda texts: {"texts": texts}))


def readers_and_exports(bench: Bench) -> Iterator[Trial]:
    for suffix in ("csv", "xlsx", "parquet"):
        yield Trial(
            f"Command, {suffix} in and out",
            ENCODED,
            command=lambda texts, suffix=suffix: bench.extracting(bench.table(texts, suffix), suffix),
        )
    yield Trial("Command, PDFs", READ, command=lambda texts: bench.extracting(bench.pdfs(texts)[0].parent, "jsonl"))


def projects(bench: Bench) -> Iterator[Trial]:
    """As the page does it: a table is added, extracted, and downloaded as a workbook."""
    question = {"record_schema": json.dumps(read_tuned(bench.tuned).manifest.record_schema)}

    def run(texts: list[str]) -> None:
        path = http.post(PROJECTS_PATH, json={"project": {"name": "Timed", "question": question}}).json()["id"]
        path = f"{PROJECTS_PATH}/{path}"
        http.post(f"{path}/files?name=in.csv", content=bench.table(texts, "csv").read_bytes())
        http.post(f"{path}/run", json={"model": client.model})
        while http.get(path).json()["is_running"]:
            time.sleep(0.05)
        http.get(f"{path}/downloads/xlsx")

    with (
        bench.served("--tuned", bench.tuned, "--data-dir", bench.work / "data") as client,
        httpx.Client(base_url=client.url, event_hooks={"response": [httpx.Response.raise_for_status]}) as http,
    ):
        yield Trial("HTTP", ENCODED, run)


FEATURES = {
    each.__name__: each
    for each in (
        free_text,
        json_schema,
        tools,
        decisions,
        untaught_extraction,
        embeddings,
        reranking,
        tuned_extraction,
        readers_and_exports,
        projects,
    )
}


class Timing(NamedTuple):
    seconds: float
    outside: float  # a share of them
    start: float = 0  # before those: a command's time until it first uses a model


def measure(trial: Trial, texts: list[str], clock: model_clock.ModelClock) -> Timing:
    command = [*CLOCKED, *map(str, trial.command(texts))] if trial.command else []
    clock.reset()
    launched = began = time.monotonic()
    if trial.run:
        trial.run(texts)
    else:
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr  # 3 is for rows that failed
        began = clock.first_use
    seconds = time.monotonic() - began
    return Timing(seconds, 1 - clock.seconds / seconds, began - launched)


def table_row(name: str, trial: Trial, texts: Iterator[str], clock: model_clock.ModelClock) -> str:
    if trial.run:
        trial.run([next(texts)])
        time.sleep(SETTLING_SECONDS)
    rounds = [measure(trial, [next(texts)], clock) for _ in range(SMALL_ROUNDS if trial.run else 1)]
    small = Timing(*map(median, zip(*rounds, strict=True)))
    large = measure(trial, list(islice(texts, trial.most)), clock)
    cells = [name.replace("_", " ").capitalize(), trial.door, f"{small.seconds * 1e3:.1f}", f"{small.outside:.0%}"]
    cells += [
        f"{trial.most / large.seconds:.3g}",
        f"{large.outside:.0%}",
        f"{large.start:.1f}" if trial.command else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, metavar="TASK")
    parser.add_argument("tuned", type=Path, metavar="DIR")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=FEATURES)
    options = parser.parse_args()
    # A number comes first, so that no cache knows a text that is used again.
    texts = (f"{number}\n{row['text']}" for number, row in zip(count(), cycle(labelled_rows(options.task))))
    print("| Feature | Door | One text, ms | Outside the model | Many, a second | Outside the model | Start, s |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        clock = model_clock.ModelClock(Path(work, "clock"))
        clock.attach()
        os.environ[model_clock.VARIABLE] = str(clock.file)
        for name in options.only:
            for trial in FEATURES[name](Bench(options.task, options.tuned, options.model, Path(work))):
                print(table_row(name, trial, texts, clock), flush=True)


if __name__ == "__main__":
    main()
