"""Reads an uploaded table. The query has its name, and how to read it."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Json
from ferrule.readers.documents.kinds import HEAD, kind_of
from ferrule.readers.options import FORMATS, QUOTINGS
from ferrule.readers.upload import REFUSED, SECONDS

_NAMED = ("encoding", "sheet", "records")
_CHOSEN = {"format": FORMATS, "quoting": QUOTINGS}


def is_document(name: str, content: bytearray, query: Mapping[str, str]) -> bool:
    stated = query.get("format")
    return stated in ("pdf", "document") if stated else kind_of(name, bytes(content[:HEAD])) is not None


async def read_table(content: bytearray, query: Mapping[str, str]) -> Json:
    """A child process reads the file, since an archive may unpack to any size."""
    name = query.get("name") or "The file"
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:  # for the child's copies, which a kill would leave
        await asyncio.to_thread((path := Path(folder, "upload")).write_bytes, content)
        order = json.dumps({"path": str(path), "name": name, "options": _options(query)})
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "ferrule.readers.upload"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": folder, "OMP_NUM_THREADS": "1"},
        )
        try:
            async with asyncio.timeout(SECONDS):
                output, _ = await child.communicate(order.encode())
        except TimeoutError:
            raise Refusal(None, f"{name} took over {SECONDS} s to read; give it to `ferrule extract`.") from None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode == REFUSED:
        raise Refusal(None, json.loads(output))
    if child.returncode:
        raise Refusal(None, f"{name} is damaged, or needs too much memory; try it with `ferrule extract`.")
    table: Json = await asyncio.to_thread(json.loads, output)
    return table


def _options(query: Mapping[str, str]) -> dict[str, object]:
    """Fields of `ReadOptions`. None of them is a path."""
    options: dict[str, object] = {name: query[name] for name in (*_NAMED, *_CHOSEN) if query.get(name)}
    for name, choices in _CHOSEN.items():
        if options.get(name) not in (None, *choices):
            raise Refusal(name, f"should be one of {', '.join(choices)}, but is {brief(options[name])}")
    if line := query.get("header_line"):
        if not (line.isdecimal() and len(line) < 10 and int(line)):
            raise Refusal("header_line", f"should be a line's number, but is {brief(line)}")
        options["header_line"] = int(line)
    return options | ({"columns": [query["column"]]} if query.get("column") else {})
