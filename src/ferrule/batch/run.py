"""Answers rows side by side, and writes them in order."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NoReturn

from tqdm import tqdm

from ferrule.batch.columns import OK
from ferrule.batch.details import Details
from ferrule.batch.ledger import Ledger
from ferrule.batch.results import JsonLines, Written
from ferrule.core.concurrency import map_in_order
from ferrule.core.types import Json
from ferrule.extraction.on_pages import Extract
from ferrule.extraction.outcome import Outcome
from ferrule.readers.rows import Row

_WAITING_PER_PLACE = 8  # rows that may be done while an earlier one is still being answered
_LOGGED_EVERY_SECONDS = 30


async def run_rows(
    rows: Iterable[Row],
    total: int,
    extract: Extract,
    ledger: Ledger,
    form: JsonLines,
    concurrency: int,
    keeps: bool,
    details: Details | None,
) -> None:
    places, window = asyncio.Semaphore(concurrency), deque[asyncio.Task[Written]]()

    async def answer(number: int, row: Row, earlier: Written | None) -> Written:
        if earlier and earlier.is_ok:
            return earlier
        async with places:
            record = Outcome(error=row.fault) if row.fault else (await extract(row.document or row.text)).plain()
        try:
            form.check(record.value)
        except ValueError as error:
            record = replace(record, value=None, error=str(error))
        row = row if record.text is None else row.having(record.text)
        status = OK if record.error is None else _at(row.place, record.error)
        for trouble in filter(None, [record.error, *record.warnings]):
            bar.write(f"Row {number}, {_at(row.place, trouble)}", sys.stderr)
        kept = {"input": row.kept} if keeps else {}
        result: Json = {"row": number, "status": status, **kept, "data": record.value}
        result |= {"warnings": record.warnings} if record.warnings else {}
        return Written(status == OK, form.encode(result | details.of(record, row.text) if details else result))

    async def write_oldest() -> None:
        ledger.append(await window[0])
        window.popleft()
        bar.update()

    with _progress(total, ledger.done) as bar:
        if not ledger.done:
            ledger.begin(form.header)
        try:
            for number, row in islice(enumerate(rows, 1), ledger.done, None):
                window.append(asyncio.create_task(answer(number, row, next(ledger.earlier, None))))
                if len(window) >= concurrency * _WAITING_PER_PLACE:
                    await write_oldest()
            while window:
                await write_oldest()
        finally:
            for task in window:
                task.cancel()
            await asyncio.gather(*window, return_exceptions=True)


async def answer_all(texts: Sequence[object], extract: Extract, concurrency: int) -> list[Outcome]:
    """For a job whose records are kept in memory."""

    async def answer(text: object) -> Outcome:
        outcome = await extract(text)
        bar.update()
        return outcome

    with _progress(len(texts), 0) as bar:
        return await map_in_order(texts, answer, concurrency)


def _at(place: str, trouble: str) -> str:
    return trouble if trouble.startswith(f"{place} ") else f"{place}: {trouble}"


def _progress(total: int, done: int) -> tqdm[NoReturn]:
    pause = 0.2 if sys.stderr.isatty() else _LOGGED_EVERY_SECONDS
    return tqdm(total=total, initial=done, unit="row", smoothing=0, mininterval=pause, maxinterval=pause)
