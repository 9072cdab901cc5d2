"""POST /api/embed, and the older /api/embeddings"""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, TypeVar

from pydantic import SkipValidation

from ferrule.admission.request_input import Options, PoolingOptions, RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.params import expecting, with_fields
from ferrule.core.types import Json
from ferrule.server.body import Flat
from ferrule.server.dialects.ollama.dialect import OLLAMA, totals
from ferrule.server.dialects.ollama.options import LoadOptions
from ferrule.server.exchange import Exchange, ExchangeBody
from ferrule.server.fields import each_prompt


class VectorsBody(ExchangeBody):
    options: LoadOptions
    keep_alive: SkipValidation[float | str | None] = None
    truncate: bool = True
    own_options: Annotated[Options, Flat(only=["priority", "cache_salt", "lora_path", "data_parallel_rank"])]
    pooling: Annotated[PoolingOptions, Flat(only=["dimensions"])]


class EmbedBody(VectorsBody):
    input: Annotated[str | list[str], expecting("text or a list of texts")] = ""


class EmbeddingsBody(VectorsBody):
    prompt: str = ""


V = TypeVar("V", bound=VectorsBody)


class Vectors(Exchange[V]):
    dialect = OLLAMA

    def embedding(self, body: V, param: str, texts: str | list[str], pooling: PoolingOptions) -> list[RequestInput]:
        if body.stream:
            raise Refusal("stream", "is not supported on this route")
        body.options.check_context(self.service.model.runner.context_length)
        body.options.report_rest(body.sent)
        options = with_fields(body.own_options, truncate_prompt_tokens=-1 if body.truncate else None)
        spelling = body.sent.spelling | {"prompt": param, "task": "model"}
        return [
            RequestInput(prompt=text, task="embed", options=options, pooling=pooling, spelling=spelling)
            for text in (each_prompt(param, texts) if texts else [])
        ]

    def events(self) -> AsyncIterator[Json]:
        raise AssertionError("a stream has been refused")

    @property
    def vectors(self) -> list[list[float]]:
        return [answer.pooled.tolist() for answer in self.job.answers if answer.pooled is not None]


class Embed(Vectors[EmbedBody]):
    body_type = EmbedBody

    def inputs(self, body: EmbedBody) -> list[RequestInput]:
        """Ollama promises vectors of length 1 here, and cuts those of any model."""
        pooling = with_fields(body.pooling, use_activation=True)
        return [replace(each, cuts_any_embedding=True) for each in self.embedding(body, "input", body.input, pooling)]

    def whole(self) -> Json:
        return {"model": self.model_name, "embeddings": self.vectors} | totals(self.job)


class Embeddings(Vectors[EmbeddingsBody]):
    body_type = EmbeddingsBody

    def inputs(self, body: EmbeddingsBody) -> list[RequestInput]:
        return self.embedding(body, "prompt", body.prompt, body.pooling)

    def whole(self) -> Json:
        return {"embedding": next(iter(self.vectors), [])}
