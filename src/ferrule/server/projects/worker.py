"""The task in each server that keeps projects' runs going, also after a restart."""

from __future__ import annotations

import asyncio
import importlib
import logging
from contextlib import suppress

from starlette.applications import Starlette

from ferrule.server.background import BackgroundWorker
from ferrule.server.storage.folder import DataFolder, StorageError
from ferrule.serving.job import in_background
from ferrule.serving.service import Service

logger = logging.getLogger("ferrule")

_LOOK_SECONDS = 2  # for a run that another replica has left


class ProjectWorker(BackgroundWorker):
    """Each API key has one run under way at a time, on one replica."""

    def __init__(self, app: Starlette, service: Service, folder: DataFolder) -> None:
        super().__init__()
        self._app, self._service, self._folder = app, service, folder
        self._busy_owners = set[str]()

    async def _work(self) -> None:
        in_background.set(True)
        async with asyncio.TaskGroup() as runs:
            while self._service.healthy:
                self._has_news.clear()
                with suppress(StorageError):  # the page hears of it from its own requests
                    for project_id, owner in await self._folder.run(_running) if self._folder.has_database else ():
                        if owner not in self._busy_owners:
                            self._busy_owners.add(owner)
                            runs.create_task(self._go_on(project_id, owner))
                await self._rest(_LOOK_SECONDS)

    async def _go_on(self, project_id: str, owner: str) -> None:
        try:
            with self._folder.try_lock(f"projects-{owner}") as is_ours:
                if is_ours:
                    runs = await asyncio.to_thread(importlib.import_module, "ferrule.server.projects.runs")
                    self.trouble = None
                    await runs.go_on(self._app, project_id, owner or self._folder.heir)
                    self._has_news.set()
        except StorageError as error:
            self.trouble = str(error)
        except Exception:
            logger.exception("A project's run has failed, and will be tried again.")
        finally:
            self._busy_owners.remove(owner)


def _running(folder: DataFolder) -> list[tuple[str, str]]:
    query = "SELECT id, owner FROM projects WHERE running_on = ? ORDER BY created_at"
    return [(row["id"], row["owner"]) for row in folder.db.execute(query, [folder.model])]
