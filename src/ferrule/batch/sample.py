"""Random rows of a job."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

import numpy as np

from ferrule.extraction.evaluation.precision.sampling import outcomes_of
from ferrule.extraction.examples import Example
from ferrule.extraction.on_pages import Extract
from ferrule.extraction.outcome import Outcome
from ferrule.readers.rows import Rows, with_documents_read


class Sample:
    """The same input gives the same rows. Those that cannot be read are left out, since none is ever accepted."""

    def __init__(self, rows: Rows, total: int, checked: int) -> None:
        order = np.random.default_rng(int(rows.source.sha256, 16)).permutation(total)
        self._rows, self._checked, self._others = rows, order[:checked], order[checked:]
        self._outcomes: dict[str, Outcome] = {}

    async def checked(self) -> list[Example]:
        return await asyncio.to_thread(self._read, self._checked.tolist())

    async def others(self, count: int) -> list[Example]:
        return await asyncio.to_thread(self._read, self._others[:count].tolist())

    async def outcomes(self, examples: Sequence[Example], extract: Extract) -> list[Outcome]:
        async def remember(text: str) -> Outcome:
            return self._outcomes.setdefault(text, await extract(text))

        return await outcomes_of(examples, remember)

    def reusing(self, extract: Extract) -> Extract:
        """So that the job does not answer those rows again."""

        async def extract_once(text: str) -> Outcome:
            return self._outcomes.pop(text, None) or await extract(text)

        return extract_once

    def _read(self, numbers: Sequence[int]) -> list[Example]:
        wanted = set(numbers)
        found = {number: row for number, row in enumerate(self._rows) if number in wanted}
        rows = with_documents_read((found[number] for number in numbers), self._rows.source.options.recognised_pages)
        return [Example(row.place, row.text, None, content=row.content) for row in rows if not row.fault]
