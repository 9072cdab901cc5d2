"""Has a larger model label the texts that people have not."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ferrule.core.concurrency import for_each
from ferrule.extraction.examples import Example, Examples
from ferrule.extraction.task import Task
from ferrule.extraction.teacher import TeacherSettings, open_teacher


async def label(
    texts: Sequence[str],
    task: Task,
    shown: Sequence[Example],
    settings: TeacherSettings,
    path: Path,
    deadline: float,
    notify: Callable[[str], object],
) -> Examples:
    examples = Examples(str(path))
    async with open_teacher(settings, task, shown, notify) as teacher:
        with teacher.remembering(path, forgets_failures=True):
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline - time.monotonic()):
                    await for_each(texts, teacher.extract, teacher.at_once)
            asked = [text for text in texts if teacher.has_been_asked(text)]
            for number, text in enumerate(asked, 1):
                if (found := await teacher.extract(text)).error is not None:
                    examples.faults.append(found.error)
                elif example := await teacher.example(Example(f"text {number}", text, None)):
                    examples.labelled.append(example)
                else:
                    examples.unanswerable.append(Example(f"text {number}", text, found.data, teacher.model))
    count = len(asked) - len(examples.faults)
    notify(f"{teacher.model} labelled {count} of {len(texts)} texts; they are model-labelled, and in {path}.")
    if examples.faults:
        notify(f"On {len(examples.faults)} of them {examples.faults[0]}")
    if len(asked) < len(texts):
        notify("Labelling stopped at half of the time; raise --minutes to label the rest.")
    return examples
