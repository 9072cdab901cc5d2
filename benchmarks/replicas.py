"""Two one-thread replicas against one of them."""

from __future__ import annotations

import argparse
from random import Random
from statistics import median

from benchmarks import MEASURED_MODEL
from benchmarks.servers import ferrule_command, running
from ferrule.bench.client import Client
from ferrule.bench.workloads import extract
from ferrule.core.types import Json


class PinnedClient(Client):
    def ask(self, body: Json) -> Json:
        return super().ask(body | {"data_parallel_rank": 0})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEASURED_MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with running(ferrule_command(options.model, 1, ["--data-parallel-size", "2"])) as (both, _):
        one = PinnedClient(both.url)
        extract(both, Random("warm-up"), clients=4, documents=4)
        rates = [
            [
                extract(client, Random(f"{name} {number}"), 16, 16).rate
                for name, client in (("one", one), ("both", both))
            ]
            for number in range(options.rounds)
        ]
    alone, together = map(median, zip(*rates, strict=True))
    print("Each round's ratio:", ", ".join(f"{second / first:.2f}" for first, second in rates))
    print(f"extract16, docs/s: one replica {alone:.3g}, two {together:.3g} ({together / alone:.2f}x)")


if __name__ == "__main__":
    main()
