"""What the pipeline needs of the server, for use on a side loop."""

from __future__ import annotations

import asyncio

from ferrule.constraints.child import Overdue
from ferrule.constraints.spec import Spec
from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.extraction.models.backend import Question
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.outcome import Reply
from ferrule.extraction.schema import Check
from ferrule.server.extraction.side_loop import SideLoop
from ferrule.serving.service import Service


class BridgedBackend:
    is_ferrule = True

    def __init__(self, backend: LocalBackend, side: SideLoop) -> None:
        self._backend, self._side = backend, side

    @property
    def context_length(self) -> int:
        return self._backend.context_length

    async def vet(self, schema: Json) -> None:
        await asyncio.wrap_future(self._side.on_server(lambda: self._backend.vet(schema)))

    async def answer(self, question: Question) -> Reply:
        return await asyncio.wrap_future(self._side.on_server(lambda: self._backend.answer(question)))

    async def decide(self, text: str, question: Json) -> list[float]:
        return await asyncio.wrap_future(self._side.on_server(lambda: self._backend.decide(text, question)))


def check_in_child(service: Service, side: SideLoop) -> Check:
    """A caller's pattern may take years to match, and unlike a thread, the compiler's process can be killed."""

    def check(spec: Spec, text: str) -> None:
        try:
            side.on_server(lambda: service.gate.compiler.check(spec, text, "")).result()
        except Overdue as error:
            raise Refusal("schema", f"cannot be checked: {error}") from None

    return check
