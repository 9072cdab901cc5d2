"""What was promised of an answer, and the check that it was kept."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ferrule.constraints.child import Overdue
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.steering import out_of_room
from ferrule.core.errors import InvalidAnswer, Refusal
from ferrule.core.output import Finish
from ferrule.core.types import Json
from ferrule.model.parser import Layout, Parts

if TYPE_CHECKING:
    from ferrule.admission.parsed_answers import ParsedAnswers


@dataclass(frozen=True, kw_only=True)
class Contract:
    layout: Layout = field(default_factory=Layout)
    param: str | None = None
    compiled: Compiled | None = None
    content: Spec | None = None  # for an answer without calls
    prefill: str = ""  # the start of that answer, which the caller wrote
    arguments: dict[str, Json] = field(default_factory=dict)  # by tool
    call_required: bool = False
    named_tool: bool = False
    warnings: list[Json] = field(default_factory=list)  # of likely mistakes in the schemas
    parsing: ParsedAnswers | None = None  # if so, `content` and `arguments` have quotes for dates and amounts
    today: str | None = None  # as its prompt states it

    @property
    def narrowed(self) -> list[Json]:
        return [vars(each) for each in self.compiled.translation.narrowings] if self.compiled else []

    async def verify(self, compiler: Compiler, answer: Parts, finish: Finish, in_call: bool) -> None:
        """Checks what the caller will get against the caller's own constraint."""
        if not self.compiled or finish.reason == "abort":
            return
        was_cut = finish.reason == "length" and finish.filled is None
        if in_call or (self.call_required and not answer.calls):
            raise (
                out_of_room("raise it", "the call could not be closed")
                if was_cut
                else InvalidAnswer(self.param, "it has no whole call")
            )
        for call in answer.calls:
            spec = Spec("json", json.dumps(self.arguments[call.name]))
            await self._check(compiler, spec, call.arguments, was_cut, f"in the call of {call.name}, ")
        if self.content and not answer.calls and not (was_cut and self.content.kind in ("grammar", "tags")):
            await self._check(compiler, self.content, self.prefill + answer.content, was_cut, "")

    async def with_values(self, compiler: Compiler, answer: Parts) -> tuple[Parts, list[Json]]:
        """A verified answer with dates and amounts for their quotes, held to the caller's own schema; and warnings."""
        assert self.parsing and self.compiled
        parsing, text, warnings = self.parsing, "\n".join(self.compiled.spec.quotable or ()), list[Json]()

        async def converted(name: str, written: str) -> str:
            if name not in parsing.declared:
                return written
            document, own = await asyncio.to_thread(parsing.with_values, name, written, text)
            warnings.extend(own)
            try:
                await self._check(compiler, Spec("json", json.dumps(parsing.declared[name])), document, False, "")
            except InvalidAnswer as error:  # the text is the cause, and no fault of the server
                raise Refusal(None, str(error)) from None
            return document

        calls = [replace(call, arguments=await converted(call.name, call.arguments)) for call in answer.calls]
        content = answer.content if calls else await converted("", answer.content)
        return replace(answer, content=content, calls=calls), warnings

    async def _check(self, compiler: Compiler, spec: Spec, text: str, was_cut: bool, where: str) -> None:
        assert self.compiled
        try:
            spec = replace(spec, quotable=self.compiled.spec.quotable)
            await compiler.check(spec, text, self.compiled.translation.backend)
        except Overdue as error:
            raise Refusal(self.param, f"the answer could not be checked: {error}") from None
        except ConstraintError as error:
            if was_cut:
                raise out_of_room("raise it", "it could not be closed") from None
            raise InvalidAnswer(self.param, f"{where}{error}") from None
