"""What the completion and chat routes share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator
from dataclasses import asdict

from ferrule.core.errors import Refusal
from ferrule.core.params import Checked
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.exchange import Exchange
from ferrule.serving.answer import Answer
from ferrule.serving.reports import logprob_table, prompt_ids

# Labels for the caller's own records, which have no bearing on the answer.
LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")


class _StreamOptions(Checked):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: bool | None = None


class ChoicesExchange(Exchange):
    whole_kind: str
    chunk_kind: str

    def read_presentation(self, body: Body) -> None:
        body.take(*LABELS)
        self.stream_options = self._read_stream_options(body.take("stream_options"))
        self.return_token_ids = body.take_flag("return_token_ids") or self.service.settings.skip_tokenizer_init
        self._with_details = body.take_flag("return_token_details")
        self.tokens_as_ids = body.take_flag("return_tokens_as_token_ids")
        self.shows_prompt_logprobs = "prompt_logprobs" in body.rest
        if self.stream and body.rest.get("prompt_logprobs"):
            raise Refusal("prompt_logprobs", "cannot be streamed")

    @abstractmethod
    def chunks_for(self, update: Answer, first: bool) -> list[Json]: ...

    async def events(self) -> AsyncIterator[Json]:
        started = set()
        options = self.stream_options
        async for update in self.job.updates():
            for chunk in self.chunks_for(update, update.index not in started):
                if options.include_usage:
                    chunk["usage"] = self.job.usage() if options.continuous_usage_stats else None
                yield chunk
            started.add(update.index)
        if options.include_usage:
            yield self.envelope(self.chunk_kind, []) | {"usage": self.job.usage()}

    def envelope(self, kind: str, choices: list[Json]) -> Json:
        job, model = self.job, self.model_name
        return {"id": job.id, "object": kind, "created": int(job.created), "model": model, "choices": choices}

    def choice(self, answer: Answer) -> Json:
        finish = answer.finish
        choice: Json = {"index": answer.index, "logprobs": None, "finish_reason": self.job.finish_reason(answer)}
        if finish:
            choice["stop_reason"] = choice["matched_stop"] = finish.matched
        choice |= answer.closing_marks()
        if self.return_token_ids:
            choice["token_ids"] = answer.tokens
        if self._with_details:
            pieces, special = self.vocabulary.pieces, self.vocabulary.special_ids
            choice["token_details"] = [
                {"id": token, "bytes": list(pieces[token]), "special": token in special, "origin": origin}
                for token, origin in zip(answer.tokens, answer.origins, strict=True)
            ]
        return choice

    def prompt_details(self, answer: Answer) -> Json:
        details: Json = {"narrowed": self.job.narrowed} if self.job.narrowed else {}
        if self.return_token_ids and self.job.requests:
            details["prompt_token_ids"] = prompt_ids(self.job, answer.prompt_index)
        if self.shows_prompt_logprobs:
            tables = [logprob_table(score, self.vocabulary) for score in answer.prompt_scores]
            details["prompt_logprobs"] = [None, *({str(t): asdict(x) for t, x in table.items()} for table in tables)]
        return details

    def token_name(self, token: int) -> str:
        return f"token_id:{token}" if self.tokens_as_ids else self.vocabulary.token_text(token)

    def _read_stream_options(self, options: object) -> _StreamOptions:
        if options is None:
            return _StreamOptions()
        if not self.stream or not isinstance(options, dict):
            raise Refusal("stream_options", "should be an object, and needs stream to be true")
        try:
            return _StreamOptions(**options)
        except Refusal as refusal:
            raise Refusal("stream_options", str(refusal)) from None
