"""What was promised of an answer, and the check that it was kept."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace

from ferrule.constraints.child import Overdue
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.compiler import Compiler
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.steering import out_of_room
from ferrule.core.errors import InvalidAnswer, Refusal
from ferrule.core.output import Finish
from ferrule.core.types import Json
from ferrule.model.parser import Layout, Parts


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
