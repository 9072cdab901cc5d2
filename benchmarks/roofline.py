"""Each workload as a share of this machine's limits, and the time that it spends outside the native calls."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from benchmarks import MEASURED_MODEL
from benchmarks.real_work import real_workloads
from ferrule import LLM, SamplingParams
from ferrule.bench.workloads import WORKLOADS, extract
from ferrule.core.types import Json
from ferrule.runners.picking import is_narrow
from ferrule.runners.protocol import Chunk

_ROUNDS = 5


class InProcess:
    """Stands in for a server's client, and counts what the runner is asked to do."""

    def __init__(self, model: str) -> None:
        self.llm = LLM(model, on_length="close")
        self.runner, config = self.llm._service.model.runner, self.llm._service.model.config
        self.tally = Counter[str]()
        self._head = config["vocab_size"] * config["hidden_size"]
        self._layers = self.runner.weight_bytes * 64 / 66 - self._head * (2 - config["tie_word_embeddings"])
        self._per_position = 2 * config["hidden_size"] * config["num_hidden_layers"]
        self._forward, self._logits = self.runner.forward, self.runner.logits
        self.runner.forward, self.runner.logits = self.forward, self.logits

    def forward(self, chunks: Sequence[Chunk]) -> Any:
        positions = sum(len(each.tokens) * (each.start + len(each.tokens) / 2) for each in chunks)
        # A product with a key of 16 bits counts twice.
        slowness = 1.5 if self.runner.kv_cache_dtype == "k16v8" else self.limits[1] / self.limits[2]
        attention = self._per_position * positions * slowness
        work = self._layers * sum(len(each.tokens) for each in chunks) + attention
        pages = {page for each in chunks for page in each.pages[: (each.start + len(each.tokens)) // 16 + 1]}
        return self._count(self._layers * 66 / 64 + len(pages) * self.runner.page_bytes, work, self._forward, chunks)

    def logits(self, hidden: Any, masks: Sequence[Any]) -> Any:
        wide = sum(not is_narrow(mask) for mask in masks)
        return self._count(bool(wide) * self._head * 66 / 64, wide * self._head, self._logits, hidden, masks)

    def _count(self, size: float, work: float, call: Any, *arguments: Any) -> Any:
        began = time.perf_counter()
        result = call(*arguments)
        self.tally["native"] += time.perf_counter() - began
        reading, multiplying = size / self.limits[0] / 1e9, work / self.limits[1] / 1e9
        self.tally["memory" if reading > multiplying else "arithmetic"] += max(reading, multiplying)
        return result

    def ask(self, body: Json) -> Json:
        fields = {name: value for name, value in body.items() if name in SamplingParams.model_fields}
        if "messages" in body:
            if "response_format" in body:
                fields["structured_outputs"] = {"json": body["response_format"]["json_schema"]["schema"]}
            (result,) = self.llm.chat(body["messages"], SamplingParams(**fields), tools=body.get("tools"))
        else:
            (result,) = self.llm.generate(body["prompt"], SamplingParams(**fields))
        usage = {"prompt_tokens": len(result.prompt_token_ids), "completion_tokens": len(result.outputs[0].token_ids)}
        return {"choices": [{"message": {"content": result.outputs[0].text}}], "usage": usage}

    def document(self, body: Json) -> str:
        return str(self.ask(body)["choices"][0]["message"]["content"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEASURED_MODEL)
    parser.add_argument("--data", type=Path, help="a folder of labelled tasks, for the workloads on real texts")
    options = parser.parse_args()
    client = InProcess(options.model)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("limits.cpp"), Path(folder) / "limits"
        subprocess.run(["c++", "-std=c++20", "-O2", "-march=native", "-pthread", source, "-o", program], check=True)
        print("| Workload | Memory, GB/s | Arithmetic, G/s | Bound by | Share of the limit | Outside native calls |")
        print("|---|---|---|---|---|---|")
        for label, (_, workload) in (real_workloads(options.data) | WORKLOADS).items():
            shares, outside, limits = [], [], []
            for number in range(_ROUNDS):
                # Measured again for each round, because the machine's speed drifts.
                output = subprocess.check_output([program, str(client.runner.threads)])
                client.limits = [float(each) for each in output.split()]
                limits.append(client.limits[:2])
                extract(client, Random("warm-up"), clients=1, documents=1)
                client.tally.clear()
                began = time.perf_counter()
                workload(client, Random(f"{label} {number}"))
                seconds, tally = time.perf_counter() - began, client.tally
                shares.append((tally["memory"] + tally["arithmetic"]) / seconds)
                outside.append(1 - tally["native"] / seconds)
            bound = "Memory" if tally["memory"] > tally["arithmetic"] else "Arithmetic"
            rates = " | ".join(f"{median(each):.0f}" for each in zip(*limits, strict=True))
            print(f"| `{label}` | {rates} | {bound} | {median(shares):.0%} | {median(outside):.1%} |", flush=True)


if __name__ == "__main__":
    main()
