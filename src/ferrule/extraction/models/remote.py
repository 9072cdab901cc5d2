"""Answers an extraction task with a server, which need not be Ferrule, and so checks each answer here."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from ferrule.client.remote import CHAT, Remote, response_format
from ferrule.client.replies import BadReply
from ferrule.constraints import validation
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.core.errors import FerruleError, Refusal
from ferrule.core.types import Json
from ferrule.extraction.models.backend import PLAIN_SAMPLING, Question, thinking_options
from ferrule.extraction.models.well_formed import check_well_formed
from ferrule.extraction.outcome import Reply
from ferrule.extraction.task import default_max_tokens

_ABOUT_SCHEMA = re.compile("schema|response_format|grammar", re.IGNORECASE)


class RemoteBackend:
    def __init__(
        self, remote: Remote, model: str | None = None, max_tokens: int | None = None, thinking: bool | None = None
    ) -> None:
        card = remote.choose_model(model)
        self.model: str = card["id"]
        self._remote, self.is_ferrule = remote, False
        self.context_length: int = card.get("max_model_len") or 1 << 20
        self._max_tokens = max_tokens or default_max_tokens(self.context_length)
        self._options = thinking_options(thinking)

    async def vet(self, schema: Json) -> None:
        body, verdict = {"model": self.model, "response_format": response_format(schema)}, {}
        with suppress(FerruleError):  # only Ferrule has this route
            verdict = await self._remote.call_async("/v1/constraints/check", body)
        if verdict.get("accepted") is False:
            raise Refusal("schema", verdict["reason"].partition(": ")[2])
        self.is_ferrule = verdict.get("accepted") is True
        if not self.is_ferrule:
            check_well_formed(schema)

    async def try_out(self, question: Question) -> None:
        """Raises what only a real request shows, and would be wrong for every text."""
        try:
            await self.answer(question)
        except Refusal as refusal:
            if not self.is_ferrule and _ABOUT_SCHEMA.search(refusal.reason):
                raise Refusal("schema", f"the server refuses it: {refusal.reason}") from None
        except BadReply:
            pass

    async def answer(self, question: Question) -> Reply:
        body = {
            "model": self.model,
            "messages": question.with_pictures,
            "temperature": 0,
            "max_tokens": self._max_tokens,
            "response_format": response_format(question.schema),
            **self._options,
        }
        if self.is_ferrule:  # another server may refuse fields that it does not know
            body |= question.options | PLAIN_SAMPLING
        completion = await self._ask(CHAT, body)
        try:
            reply = self._read(completion)
            spec = Spec("json", json.dumps(question.schema), quotable=(question.text,))
            validation.check(spec, reply.text, lambda grammar, text: False)
        except ConstraintError as error:
            raise BadReply(f"the server's answer is not valid: {error}") from None
        except RecursionError:
            raise BadReply("the server's answer is nested too deeply") from None
        except (LookupError, TypeError, AttributeError, ValueError):
            raise BadReply("the server's reply is not a chat completion") from None
        return reply

    async def decide(self, text: str, question: Json) -> list[float]:
        reply = await self._ask("/v1/systemone", {"model": self.model, "state": text, "questions": {"label": question}})
        try:
            return [float(reply["answers"]["label"]["probabilities"][name]) for name in question["criteria"]]
        except (LookupError, TypeError, ValueError):
            raise BadReply("the server's reply is not a decision") from None

    async def _ask(self, path: str, body: Json) -> Json:
        return await self._remote.call_with_retries(path, body)

    def _read(self, completion: Json) -> Reply:
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        if choice["finish_reason"] != "stop":
            raise Refusal("max_tokens", f"the answer did not fit {self._max_tokens} tokens, or was cut off")
        return Reply(
            text=choice["message"]["content"] or "",
            prompt_tokens=usage.get("prompt_tokens"),
            completion_tokens=usage.get("completion_tokens"),
            token_probs=[(length, prob) for length, prob in choice.get("token_probs") or ()] or None,
        )
