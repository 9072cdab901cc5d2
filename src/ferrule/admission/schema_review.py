"""Looks for mistakes in all the schemas of a request."""

from __future__ import annotations

from contextlib import suppress

from ferrule.admission.contract import Contract
from ferrule.constraints.schema.mistakes import likely_mistakes, refuse_if_idle
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.tags import read_tags, schemas_in
from ferrule.core.types import Json


def schema_warnings(contract: Contract) -> list[Json]:
    return likely_mistakes(_schemas_of(contract.content) | contract.arguments)


def refuse_idle_schemas(contract: Contract) -> None:
    refuse_if_idle(str(contract.param).removeprefix("tools or "), _schemas_of(contract.content))
    refuse_if_idle("tools", contract.arguments)


def _schemas_of(content: Spec | None) -> dict[str, object]:
    if content and content.kind == "tags":
        with suppress(ConstraintError, RecursionError):  # the compiler says what is wrong with them
            return {f"tag {index}": schema for index, schema in enumerate(schemas_in(read_tags(content.value)))}
    return {"": content.value} if content and content.kind == "json" else {}
