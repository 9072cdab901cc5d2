"""Copies a batch's lines from its input file to the database, and goes on where an earlier start left off."""

from __future__ import annotations

import asyncio
from itertools import islice

from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.batching.lines import next_few, read_lines
from ferrule.server.storage import batches
from ferrule.server.storage.folder import DataFolder


async def take_in(folder: DataFolder, batch: Json) -> bool:
    """False if another process is reading a batch just now."""
    with folder.try_lock("reading") as is_ours, folder.explaining_failures():
        if is_ours and (failure := await _copy_lines(folder, batch)):
            await folder.run_steps(batches.end, batch["id"], "failed", failure)
        return is_ours


async def _copy_lines(folder: DataFolder, batch: Json) -> str | None:
    """Why the file as a whole cannot be used, if so."""
    count = batch["total"]
    lines = islice(read_lines(folder.upload_path(batch["input_file_id"]), batch["endpoint"]), count, None)
    try:
        while few := await asyncio.to_thread(next_few, lines):
            if not await folder.run(batches.add_lines, batch["id"], count, few):
                return None
            count += len(few)
    except FileNotFoundError:
        return "The input file was deleted before it was read."
    except UnicodeError as error:
        return f"The input file is not text ({error}); save it as UTF-8."
    except Refusal as refusal:
        return str(refusal)
    return await folder.run(batches.begin, batch["id"])
