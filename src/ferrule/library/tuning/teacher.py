"""Has a larger model label the texts that people have not."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ferrule.client.remote import Remote
from ferrule.core.concurrency import for_each
from ferrule.extraction.examples import Example
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.remote import RemoteBackend
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit

_AT_ONCE = 16


def teacher_at(url: str | None, api_key: str | None, model: str | None) -> tuple[Remote, str | None] | None:
    return (Remote(url, api_key or os.environ.get("FERRULE_TEACHER_API_KEY")), model) if url else None


async def label(
    texts: Sequence[str],
    task: Task,
    shown: Sequence[Example],
    server: tuple[Remote, str | None],
    path: Path,
    deadline: float,
    notify: Callable[[str], object],
) -> list[Example]:
    """Each label is added to `path` as it comes, so that none is paid for twice. `server` has the model's name."""
    remote, model = server
    backend = RemoteBackend(remote, model)
    labelled: list[Example] = []
    faults: list[str] = []

    async def label_one(text: str) -> None:
        record = await pipeline.extract(text)
        if record.error is not None:
            faults.append(record.error)
            return
        labelled.append(Example(f"text {len(labelled) + 1}", text, record.data, backend.model))
        file.write(json.dumps({"text": text, "data": record.data, "labelled_by": backend.model}) + "\n")
        file.flush()

    try:
        pipeline = await fit(task, shown, backend, Encoders(None), notify)
        with path.open("a", encoding="utf-8") as file, suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                await for_each(texts, label_one, _AT_ONCE)
    finally:
        await remote.close()
    notify(f"{backend.model} labelled {len(labelled)} of {len(texts)} texts; they are model-labelled, and in {path}.")
    if faults:
        notify(f"It failed on {len(faults)}, first because {faults[0]}")
    if len(labelled) + len(faults) < len(texts):
        notify("Labelling stopped at half of the time; raise --minutes to label the rest.")
    order = {text: index for index, text in enumerate(texts)}
    return sorted(labelled, key=lambda example: order[example.text])
