"""The task in each server that reads batches and answers their lines."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.types import ASGIApp

from ferrule.core.errors import FerruleError, first_line
from ferrule.core.types import Json
from ferrule.server.background import BackgroundWorker
from ferrule.server.batching.asking import ask, usage_in, was_aborted
from ferrule.server.batching.intake import take_in
from ferrule.server.storage import batches
from ferrule.server.storage.batches import Line
from ferrule.server.storage.expiry import remove_expired
from ferrule.server.storage.folder import DataFolder, StorageError
from ferrule.serving.job import in_background
from ferrule.serving.service import Service

logger = logging.getLogger("ferrule")

_LOOK_SECONDS = 1  # for what another replica has added or cancelled
_SWEEP_SECONDS = 60
_RETRY_SECONDS = 2
_LINES_ON_A_CPU = 16  # more at once are no faster, and make the steps that a live request waits for longer


class BatchWorker(BackgroundWorker):
    """Each replica takes a share of every batch's lines, and then any share that no other is working on."""

    def __init__(self, app: ASGIApp, service: Service, folder: DataFolder) -> None:
        super().__init__()
        self._app, self._service, self._folder = app, service, folder
        self._finished_shares: set[tuple[str, int]] = set()
        self._not_read_ahead: set[str] = set()
        self._next_sweep = 0.0

    async def _work(self) -> None:
        in_background.set(True)
        while self._folder.is_on and self._service.healthy:
            self._has_news.clear()
            try:
                if self._folder.has_database and await self._take_a_turn():
                    continue
                self.trouble = None
            except Exception as error:
                self._report(error)
            await self._rest(_RETRY_SECONDS if self.trouble else _LOOK_SECONDS)

    def _report(self, error: Exception) -> None:
        if (trouble := first_line(error)) != self.trouble:
            logger.warning("Batches are held up. %s", trouble, exc_info=not isinstance(error, FerruleError))
        self.trouble = trouble

    async def _unfinished(self) -> list[Json]:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            await self._folder.run_steps(remove_expired)
        await self._folder.run_steps(batches.end_overdue)
        await self._folder.run(DataFolder.erase_if_due)
        return await self._folder.run(batches.unfinished)

    async def _take_a_turn(self) -> bool:
        """Whether there was anything to do."""
        settings, unfinished = self._service.settings, await self._unfinished()
        rank, shares = settings.data_parallel_rank, settings.data_parallel_size
        ids = {batch["id"] for batch in unfinished}
        self._finished_shares = {each for each in self._finished_shares if each[0] in ids}
        self._not_read_ahead &= ids
        for batch in unfinished:
            if batch["status"] == batches.VALIDATING:
                if await take_in(self._folder, batch):
                    return True
                continue
            for share in [*range(rank, shares), *range(rank)]:
                if (batch["id"], share) in self._finished_shares:
                    continue
                with self._folder.try_lock(share) as is_ours:
                    if is_ours:
                        await self._answer_share(batch, share, shares)
                        return True
        return False

    async def _read_ahead(self, unfinished: list[Json]) -> None:
        """Their turn may be days away. Until they are read, a bad file goes unreported and a good one has to stay."""
        for batch in unfinished:
            if batch["status"] == batches.VALIDATING and batch["id"] not in self._not_read_ahead:
                try:
                    await take_in(self._folder, batch)
                except StorageError:  # which must not hold up the batch under way, and is reported in its own turn
                    self._not_read_ahead.add(batch["id"])

    async def _answer_share(self, batch: Json, share: int, shares: int) -> None:
        answering: set[asyncio.Task[bool]] = set()
        try:
            async with aclosing(self._requests(batch["id"], share, shares)) as requests:
                line, next_look = await anext(requests, None), time.monotonic() + _LOOK_SECONDS
                while line or answering:
                    while line and len(answering) < self._lines_at_once():
                        answering.add(asyncio.create_task(self._answer(batch, line)))
                        line = await anext(requests, None)
                    done, _ = await asyncio.wait(answering, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                    if not all(task.result() for task in done):
                        return
                    answering -= done
                    if time.monotonic() >= next_look:
                        next_look = time.monotonic() + _LOOK_SECONDS
                        unfinished = await self._unfinished()
                        if batch["id"] not in [each["id"] for each in unfinished]:
                            return
                        await self._read_ahead(unfinished)
            self._finished_shares.add((batch["id"], share))
        finally:
            for task in answering:
                task.cancel()
            await asyncio.gather(*answering, return_exceptions=True)

    async def _requests(self, batch_id: str, share: int, shares: int) -> AsyncGenerator[Line]:
        number = 0
        while lines := await self._folder.run(batches.requests_after, batch_id, number, share, shares):
            number = lines[-1].number
            for line in lines:
                yield line

    def _lines_at_once(self) -> int:
        """Priority gets a live request its place, and this keeps its steps short. One line still gets through."""
        if any(not job.is_background for job in self._service.jobs):
            return 1
        places = self._service.settings.max_num_seqs
        return min(places, _LINES_ON_A_CPU) if self._service.model.runner.device == "cpu" else places

    async def _answer(self, batch: Json, line: Line) -> bool:
        """Whether to go on with the batch."""
        response = await ask(self._app, batch["endpoint"], line.body, batch["owner"] or self._folder.heir)
        if not self._service.healthy:  # so the line may not be at fault
            return False
        if was_aborted(response["body"]):
            message = "The line was aborted, by /abort_request or --request-timeout, before its answer was whole."
            error = {"message": message, "type": "BadRequestError", "param": None, "code": 400}
            response |= {"status_code": 400, "body": {"error": error}}
        return await self._save(batch, line, response)

    async def _save(self, batch: Json, line: Line, response: Json) -> bool:
        """Waits for room, since to give the answer up would only mean computing it again."""
        usage = usage_in(response["body"])
        while True:
            try:
                goes_on = await self._folder.run(batches.add_result, batch["id"], line, response, usage)
            except StorageError as error:
                self._report(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self.trouble = None
                return goes_on
