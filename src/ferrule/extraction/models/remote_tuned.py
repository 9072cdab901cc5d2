"""A tuned model that `ferrule serve --tuned` runs. The whole pipeline is there, so only texts are sent."""

from __future__ import annotations

import json
from dataclasses import dataclass

from pydantic import TypeAdapter

from ferrule.client.remote import CHAT, Remote
from ferrule.client.replies import BadReply
from ferrule.core.errors import FerruleError, Refusal, StartupError, Unavailable
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.core.types import Json
from ferrule.extraction.outcome import Evidence, Failure, Outcome, Reply
from ferrule.extraction.task import Task

_EVIDENCE = TypeAdapter(Evidence)


@dataclass(frozen=True, kw_only=True)
class RemoteTuned:
    name: str
    base_model: str
    schema: Json
    digest: str
    is_calibrated: bool
    locale: str | None

    @classmethod
    def of(cls, card: Json) -> RemoteTuned | None:
        """None for the card of any other model."""
        match card:
            case {
                "id": name,
                "parent": base,
                "schema": dict(schema),
                "tuned": {"digest": digest, "calibrated": calibrated, "locale": locale},
            }:
                return cls(
                    name=name, base_model=base, schema=schema, digest=digest, is_calibrated=calibrated, locale=locale
                )
        return None

    def refusal(self, param: str, reason: str) -> Refusal:
        return Refusal(param, f"{reason}; leave it out, or ask the base model with --model {self.base_model}")

    def task(self, schema: object, instructions: str | None, show_schema: str, locale: str | None) -> Task:
        if instructions or show_schema != DEFAULT_SCHEMA_VIEW:
            raise self.refusal(
                "instructions" if instructions else "show_schema", "cannot change a tuned model's prompt"
            )
        if locale not in (None, self.locale):
            raise self.refusal("locale", f"is not the one that the server's {self.name} was tuned with")
        task = Task(self.schema if schema is None else schema, locale=self.locale)
        if json.loads(json.dumps(task.schema)) != self.schema:
            raise self.refusal("schema", f"is not the one that the server's {self.name} was tuned for")
        return task

    async def extract(self, remote: Remote, task: Task, max_tokens: int | None, text: str) -> Outcome:
        """Raises only what would fail the other texts too."""
        if not text.strip():
            return Outcome(error="the text is empty")
        body = {"model": self.name, "messages": [{"role": "user", "content": text}], "max_tokens": max_tokens}
        try:
            data, reply, evidence = _read(await remote.call_with_retries(CHAT, body))
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            return Outcome(error=str(error))
        if fault := task.record.fault(data, None):
            return Outcome(error=f"the server's answer is not valid: {fault}")
        if isinstance(value := task.parse(reply.text), Failure):
            return Outcome(error=value.reason, reply=reply)
        return Outcome(value=value, data=data, reply=reply, evidence=evidence)


def _read(completion: Json) -> tuple[Json, Reply, Evidence]:
    try:
        choice, usage = completion["choices"][0], completion["usage"]
        text = choice["message"]["content"]
        reply = Reply(
            text=text,
            prompt_tokens=usage["prompt_tokens"] or None,
            completion_tokens=usage["completion_tokens"] or None,
        )
        return json.loads(text), reply, _EVIDENCE.validate_python(choice["evidence"])
    except (LookupError, TypeError, ValueError):
        raise BadReply("the server's reply is not a tuned model's") from None
