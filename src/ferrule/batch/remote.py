"""Runs an extraction task on a server, which need not be Ferrule."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from ferrule.client.remote import Remote, response_format
from ferrule.constraints import validation
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import FerruleError, Refusal, Unavailable
from ferrule.tasks.extraction import Failure, Task, default_max_tokens


class RemoteExtractor:
    def __init__(self, remote: Remote, task: Task, max_tokens: int | None) -> None:
        self._remote, self._task, self._source = remote, task, json.dumps(task.schema)
        self._constraint = {"response_format": response_format(task.schema)}
        self._max_tokens = max_tokens or default_max_tokens(remote.card.get("max_model_len") or 1 << 20)
        validation.read_ecma_patterns()

    async def vet(self) -> None:
        verdict = {}
        with suppress(FerruleError):  # only Ferrule has this route
            verdict = await self._remote.post("/v1/constraints/check", self._constraint, patient=False)
        if verdict.get("accepted") is False:
            raise Refusal("schema", verdict["reason"].partition(": ")[2])

    async def extract(self, text: str) -> Any:
        body = {"messages": self._task.messages(text), "temperature": 0, "max_tokens": self._max_tokens}
        try:
            choice = (await self._remote.post("/v1/chat/completions", body | self._constraint))["choices"][0]
            if choice["finish_reason"] != "stop":
                return Failure(reason=f"max_tokens: the answer did not fit {self._max_tokens} tokens, or was cut off")
            answer = choice["message"]["content"] or ""
            validation.check(Spec("json", self._source, quotable=(text,)), answer, lambda grammar, text: False)
        except Unavailable:
            raise
        except FerruleError as error:
            return Failure(reason=str(error))
        except ConstraintError as error:
            return Failure(reason=f"the server's answer is not valid: {error}")
        except (LookupError, TypeError):
            return Failure(reason="the server's reply is not a chat completion")
        return self._task.parse(answer)
