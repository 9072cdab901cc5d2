"""Routes that score pairs of texts."""

from __future__ import annotations

from typing import Annotated, TypeVar

from pydantic import Field, SkipValidation

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal
from ferrule.core.types import Json
from ferrule.server.dialects.openai.dialect import usage
from ferrule.server.dialects.vllm.pooling import Pooled, PoolingBody
from ferrule.server.fields import MAX_BATCH
from ferrule.server.wire import check_shared
from ferrule.tasks.scoring import Pairs

_PAIR_NAMES = (("text_1", "text_2"), ("data_1", "data_2"), ("queries", "documents"), ("queries", "items"))

Texts = SkipValidation[str | list[str] | None]  # `Pairs` checks them


class ScoreBody(PoolingBody):
    text_1: Texts = None
    text_2: Texts = None
    data_1: Texts = None
    data_2: Texts = None
    queries: Texts = None
    documents: Texts = None
    items: Texts = None


class RerankBody(PoolingBody):
    query: str
    documents: SkipValidation[list[str]]
    top_n: Annotated[int, Field(ge=0)] = 0
    return_documents: bool = True


B = TypeVar("B", bound=PoolingBody)


class _Paired(Pooled[B]):
    def pair(self, body: PoolingBody, sides: dict[str, object]) -> list[RequestInput]:
        for name, texts in sides.items():
            if isinstance(texts, list) and len(texts) > MAX_BATCH:
                raise Refusal(name, f"holds {len(texts)} texts; the limit is {MAX_BATCH}")
        self.pairs = Pairs(sides, self.template(body), self.service.model.runner.abilities.pooler)
        lone = [texts for texts in sides.values() if not isinstance(texts, list) or len(texts) == 1]
        check_shared(lone, len(self.pairs.inputs))
        return self.pairs.inputs


class Score(_Paired[ScoreBody]):
    body_type = ScoreBody
    id_prefix = "score-"

    def inputs(self, body: ScoreBody) -> list[RequestInput]:
        names = next((pair for pair in _PAIR_NAMES if all(name in body.sent.given for name in pair)), _PAIR_NAMES[0])
        body.sent.leave(*(name for pair in _PAIR_NAMES for name in pair if name not in names))
        return self.pair(body, {name: getattr(body, name) for name in names})

    def whole(self) -> Json:
        return self.listing([{"object": "score", "score": score} for score in self.pairs.scores(self.pooled)])


class Rerank(_Paired[RerankBody]):
    body_type = RerankBody
    id_prefix = "rerank-"

    def inputs(self, body: RerankBody) -> list[RequestInput]:
        documents: object = body.documents
        if isinstance(documents, list):  # Cohere's and Jina's clients may wrap each text
            documents = [each["text"] if isinstance(each, dict) and [*each] == ["text"] else each for each in documents]
        return self.pair(body, {"query": body.query, "documents": documents})

    def whole(self) -> Json:
        ranked = sorted(enumerate(self.pairs.scores(self.pooled)), key=lambda each: -each[1])[: self.body.top_n or None]
        results: list[Json] = [{"index": index, "relevance_score": score} for index, score in ranked]
        for result in results if self.body.return_documents else ():
            result["document"] = {"text": self.pairs.documents[result["index"]]}
        return {"id": self.job.id, "model": self.model_name, "usage": usage(self.job), "results": results}
