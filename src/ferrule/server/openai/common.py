"""What the completion and chat routes share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response

from ferrule.admission.draft import Draft
from ferrule.errors import NotFound, Refusal, brief
from ferrule.job import Answer, Job
from ferrule.outputs import logprob_table
from ferrule.params import Checked
from ferrule.request import Json
from ferrule.server.body import Body
from ferrule.server.wire import JobResponse, read_json
from ferrule.service import Service, new_id

# Each with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["audio", "prediction", "web_search_options", "moderation"], ()),
    **dict.fromkeys(["stop_regex", "suffix"], ("",)),
    **dict.fromkeys(["prompt_embeds", "input_embeds", "decoder_prompt", "lora_path", "chat_template"], ()),
    **dict.fromkeys(["bootstrap_host", "bootstrap_port", "bootstrap_room", "kv_transfer_params"], ()),
    **dict.fromkeys(["logits_processors", "custom_logit_processor", "functions", "documents"], ([],)),
    **dict.fromkeys(["store", "use_beam_search", "return_hidden_states"], (False,)),
    "function_call": ("none",),
    **dict.fromkeys(["data_parallel_rank", "routed_dp_rank"], (0,)),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),
    "length_penalty": (1,),
}
# Labels for the caller's own records, which have no bearing on the answer.
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")


class _StreamOptions(Checked):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: bool | None = None


def require_model(service: Service, name: object) -> None:
    if name not in (None, "", service.settings.name):
        raise NotFound("model", f"{brief(name)} does not exist; this server has {service.settings.name!r}")


class Exchange(ABC):
    """One request to a route that answers with `choices`."""

    id_prefix: str
    whole_kind: str
    chunk_kind: str
    job: Job

    def __init__(self, service: Service, body: Body) -> None:
        self.service = service
        self.vocabulary = service.model.vocabulary
        require_model(service, body.take("model"))
        body.refuse(_UNSUPPORTED)
        body.take(*_LABELS)
        self.stream = body.take_flag("stream")
        self.stream_options = self._read_stream_options(body.take("stream_options"))
        self.return_token_ids = body.take_flag("return_token_ids")
        self.tokens_as_ids = body.take_flag("return_tokens_as_token_ids")
        self.shows_prompt_logprobs = "prompt_logprobs" in body.rest
        if self.stream and body.rest.get("prompt_logprobs"):
            raise Refusal("prompt_logprobs", "cannot be streamed")

    @classmethod
    async def serve(cls, request: Request) -> Response:
        service, body = request.app.state.service, Body(await read_json(request))
        exchange = cls(service, body)
        exchange.job = job = service.start(exchange.drafts(body), cls.id_prefix + new_id(), exchange.stream)
        headers = {"x-request-id": job.id, **body.ignored_header()}
        return JobResponse(job, headers, exchange.whole, exchange.chunks if exchange.stream else None)

    @abstractmethod
    def drafts(self, body: Body) -> list[Draft]: ...

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def chunks_for(self, update: Answer, first: bool) -> list[Json]: ...

    async def chunks(self) -> AsyncIterator[Json]:
        started = set()
        options = self.stream_options
        async for update in self.job.updates():
            for chunk in self.chunks_for(update, update.index not in started):
                if options.include_usage:
                    chunk["usage"] = self.usage() if options.continuous_usage_stats else None
                yield chunk
            started.add(update.index)
        if options.include_usage:
            yield self.envelope(self.chunk_kind, []) | {"usage": self.usage()}

    def envelope(self, kind: str, choices: list[Json]) -> Json:
        job, model = self.job, self.service.settings.name
        return {"id": job.id, "object": kind, "created": int(job.created), "model": model, "choices": choices}

    def choice(self, answer: Answer) -> Json:
        finish = answer.finish
        choice: Json = {"index": answer.index, "logprobs": None, "finish_reason": self.job.finish_reason(answer)}
        if finish:
            choice["stop_reason"] = choice["matched_stop"] = finish.matched
        if finish and finish.filled is not None:
            choice |= {"closed_early": True, "filled": finish.filled}
        if self.return_token_ids:
            choice["token_ids"] = answer.tokens
        return choice

    def prompt_details(self, answer: Answer) -> Json:
        details: Json = {"narrowed": self.job.narrowed} if self.job.narrowed else {}
        if self.return_token_ids and self.job.requests:
            details["prompt_token_ids"] = self.job.requests[answer.prompt_index].prompt
        if self.shows_prompt_logprobs:
            tables = [logprob_table(score, self.vocabulary) for score in answer.prompt_scores]
            details["prompt_logprobs"] = [None, *({str(t): asdict(x) for t, x in table.items()} for table in tables)]
        return details

    def usage(self) -> Json:
        prompt, completion = self.job.prompt_tokens, self.job.completion_tokens
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self.job.cached_tokens},
        }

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
