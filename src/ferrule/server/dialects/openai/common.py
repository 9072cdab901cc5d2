"""What the completion and chat routes share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import TypeVar

from ferrule.admission.request_input import RequestInput
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import Refusal
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.server.dialects.openai.dialect import OPENAI, OpenAIBody, usage
from ferrule.server.exchange import Exchange
from ferrule.server.fields import AllOptions, AllParams, Constraints
from ferrule.serving.answer import Answer
from ferrule.serving.reports import finish_reason, logprob_table, prompt_ids, reasoning_tokens


class StreamOptions(Checked):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: bool | None = None


class ChoicesBody(OpenAIBody):
    params: AllParams
    options: AllOptions
    constraints: Constraints
    stream_options: StreamOptions | None = None
    return_token_ids: bool = False
    return_token_details: bool = False
    return_tokens_as_token_ids: bool = False


B = TypeVar("B", bound=ChoicesBody)


class ChoicesExchange(Exchange[B]):
    dialect = OPENAI
    whole_kind: str
    chunk_kind: str

    def template(self, body: ChoicesBody) -> RequestInput:
        """An input that lacks only its prompt."""
        if body.stream_options and not body.stream:
            raise Refusal("stream_options", "needs stream to be true")
        if body.stream and body.params.prompt_logprobs:
            raise Refusal("prompt_logprobs", "cannot be streamed")
        return RequestInput(
            params=body.params,
            options=body.options,
            constraints=body.constraints,
            unsupported=body.sent.take(UNSUPPORTED),
            spelling=body.sent.spelling,
        )

    @property
    def return_token_ids(self) -> bool:
        return self.body.return_token_ids or self.service.settings.skip_tokenizer_init

    @abstractmethod
    def chunks_for(self, update: Answer, first: bool) -> list[Json]: ...

    async def events(self) -> AsyncIterator[Json]:
        started = set()
        options = self.body.stream_options or StreamOptions()
        async for update in self.job.updates():
            for chunk in self.chunks_for(update, update.index not in started):
                if update.finish and self.job.own_warnings:
                    chunk["warnings"] = self.job.schema_notes()["warnings"]
                if options.include_usage:
                    chunk["usage"] = self.usage() if options.continuous_usage_stats else None
                yield chunk
            started.add(update.index)
        if options.include_usage:
            yield self.envelope(self.chunk_kind, []) | {"usage": self.usage()}

    def usage(self) -> Json:
        details = {"reasoning_tokens": reasoning_tokens(self.job, self.vocabulary)}
        return usage(self.job) | {"completion_tokens_details": details}

    def envelope(self, kind: str, choices: list[Json]) -> Json:
        job, model = self.job, self.model_name
        return {"id": job.id, "object": kind, "created": int(job.created), "model": model, "choices": choices}

    def choice(self, answer: Answer) -> Json:
        finish = answer.finish
        choice: Json = {"index": answer.index, "logprobs": None, "finish_reason": finish_reason(self.job, answer)}
        if finish:
            choice["stop_reason"] = choice["matched_stop"] = finish.matched
        choice |= answer.closing_marks()
        if self.return_token_ids:
            choice["token_ids"] = answer.tokens
        if self.body.options.return_token_probs:
            choice["token_probs"] = answer.token_probs(self.vocabulary.pieces)
        if self.body.return_token_details:
            pieces, special = self.vocabulary.pieces, self.vocabulary.special_ids
            choice["token_details"] = [
                {"id": token, "bytes": list(pieces[token]), "special": token in special, "origin": origin}
                for token, origin in zip(answer.tokens, answer.origins, strict=True)
            ]
        return choice

    def prompt_details(self, answer: Answer) -> Json:
        details = self.job.schema_notes()
        if self.return_token_ids and self.job.requests:
            details["prompt_token_ids"] = prompt_ids(self.job, answer.prompt_index)
        if self.body.params.prompt_logprobs is not None:
            tables = [logprob_table(score, self.vocabulary) for score in answer.prompt_scores]
            details["prompt_logprobs"] = [None, *({str(t): asdict(x) for t, x in table.items()} for table in tables)]
        return details

    def token_name(self, token: int) -> str:
        return f"token_id:{token}" if self.body.return_tokens_as_token_ids else self.vocabulary.token_text(token)
