"""Joins the replicas' reports into one."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from ferrule.cluster.supervisor import Replica


def _metrics(bodies: list[bytes], replicas: Sequence[Replica]) -> bytes:
    """Each replica's samples carry its rank already, and a family's must stand together."""
    families: dict[str, list[str]] = {}
    for body in bodies:
        for block in f"\n{body.decode().rstrip()}".split("\n# HELP ")[1:]:
            meaning, kind, *samples = block.split("\n")
            families.setdefault(f"# HELP {meaning}\n{kind}", []).extend(samples)
    for name, kind, meaning, values in (
        ("ferrule_replica_up", "gauge", "Whether a replica takes requests.", [int(each.is_up) for each in replicas]),
        ("ferrule_replica_restarts_total", "counter", "Restarts of a replica.", [each.restarts for each in replicas]),
    ):
        samples = [f'{name}{{dp_rank="{rank}"}} {value}' for rank, value in enumerate(values)]
        families[f"# HELP {name} {meaning}\n# TYPE {name} {kind}"] = samples
    return "".join(f"{line}\n" for head, samples in families.items() for line in (head, *samples)).encode()


def _loads(bodies: list[bytes], replicas: Sequence[Replica]) -> bytes:
    return json.dumps([load for body in bodies for load in json.loads(body)]).encode()


def _server_info(bodies: list[bytes], replicas: Sequence[Replica]) -> bytes:
    infos = list(map(json.loads, bodies))
    return json.dumps(
        infos[0] | {"internal_states": [state for info in infos for state in info["internal_states"]]}
    ).encode()


MERGERS: dict[str, Callable[[list[bytes], Sequence[Replica]], bytes]] = {
    "/metrics": _metrics,
    "/get_load": _loads,
    "/server_info": _server_info,
    "/get_server_info": _server_info,
}
