"""Brings the state of a job that an earlier release began up to date. Nothing else knows the earlier formats."""

from __future__ import annotations

from dataclasses import replace

from ferrule.batch.state import UNRECORDED, State, schema_digest
from ferrule.extraction.task import Task


def migrated(state: State, task: Task) -> State:
    if state.format == 1:
        state = _from_format_1(state)
    if state.format == 2:
        state = _from_format_2(state, task)
    return state


def _from_format_1(state: State) -> State:
    """It recorded the encoding and the formats that it had guessed, and its rows are numbered by those."""
    origin = state.origin | {"quoting": "double" if state.origin.get("input_format") in ("csv", "tsv") else None}
    defaults = {name: origin.get(name) for name in ("encoding", "quoting", "output_format")}
    return replace(state, format=2, origin=origin, defaults=defaults | {"format": origin.get("input_format")})


def _from_format_2(state: State, task: Task) -> State:
    """It knew a Pydantic model by Pydantic's own schema, and named an encoder only where one was used.

    It left large files out of a folder's digest, and read as lines some files that are now one document.
    """
    is_same = task.model_class and state.origin.get("schema") == schema_digest(task.model_class.model_json_schema())
    origin = state.origin | ({"schema": schema_digest(task.schema)} if is_same else {})
    origin, method = origin | {"content_of_large_files": UNRECORDED}, state.method | {"encoder": UNRECORDED}
    defaults = state.defaults | ({"format": "text"} if origin.get("input_format") == "text" else {})
    return replace(state, format=3, origin=origin, method=method, defaults=defaults)
