"""Routes that answer with vectors, classes or scores."""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import ClassVar

from ferrule.admission.pooling import POOLING_FIELDS
from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal, brief
from ferrule.core.types import Floats, Json
from ferrule.server.body import Body
from ferrule.server.dialects.openai.common import LABELS
from ferrule.server.exchange import MAX_BATCH, Exchange, checked_batch, checked_id
from ferrule.serving.reports import meta_info
from ferrule.serving.service import MAX_SEQUENCES_PER_REQUEST
from ferrule.tasks.classification import CONTENT_FREE, Labelling
from ferrule.tasks.scoring import Pairs

_HARMLESS = {"embed_dtype": "float32", "endianness": "little"}
_PAIR_NAMES = (("text_1", "text_2"), ("data_1", "data_2"), ("queries", "documents"), ("queries", "items"))


class _Pooled(Exchange):
    renders_slowly = True

    def template(self, body: Body) -> RequestInput:
        """What all of a body's inputs share."""
        body.take(*LABELS)
        if self.stream:
            raise Refusal("stream", "is not supported on this route")
        for name, harmless in _HARMLESS.items():
            if body.take(name) not in (None, harmless):
                raise Refusal(name, f"can only be {harmless}")
        for name in ("image_data", "audio_data", "video_data", "input_embeds", "max_tokens_per_doc"):
            if body.take(name):
                raise Refusal(name, "is not supported on this route")
        return RequestInput(fields=body.take_fields(POOLING_FIELDS), spelling=body.spelling | {"task": "model"})

    def _texts(self, body: Body, task: object, name: str = "input") -> list[RequestInput]:
        template = self.template(body)
        template = replace(template, task=task, spelling={**template.spelling, "prompt": name})
        if name not in body.rest and "messages" in body.rest:
            return [replace(template, messages=body.take("messages"))]
        given = body.take(name)
        self.is_batch = (batch := checked_batch(name, given)) is not None
        return [replace(template, prompt=each) for each in batch or [given]]

    def events(self) -> AsyncIterator[Json]:
        raise AssertionError("a stream has been refused")

    @property
    def pooled(self) -> list[Floats]:
        return [answer.pooled for answer in self.job.answers if answer.pooled is not None]

    def listing(self, items: list[Json]) -> Json:
        data = [{"index": index, **item} for index, item in enumerate(items)]
        head = {"id": self.job.id, "object": "list", "created": int(self.job.created), "model": self.model_name}
        return head | {"data": data, "usage": self.job.usage()}


class Pool(_Pooled):
    id_prefix = "pool-"
    kind: ClassVar[str] = "pooling"
    key: ClassVar[str] = "data"

    def inputs(self, body: Body) -> list[RequestInput]:
        self.read_format(body)
        task = body.take("task")
        inputs = self._texts(body, "pool" if task is None else task)
        if task == "generate":
            raise Refusal("task", "cannot be generate on this route")
        return [replace(request_input, spelling={**request_input.spelling, "task": "task"}) for request_input in inputs]

    def read_format(self, body: Body) -> None:
        self._format = body.take("encoding_format")
        if self._format not in (None, "float", "base64"):
            raise Refusal("encoding_format", f"should be float or base64, but is {brief(self._format)}")

    def whole(self) -> Json:
        def written(values: Floats) -> object:
            return (
                base64.b64encode(values.astype("<f4").tobytes()).decode()
                if self._format == "base64"
                else values.tolist()
            )

        return self.listing([{"object": self.kind, self.key: written(each)} for each in self.pooled])


class Embed(Pool):
    id_prefix = "embd-"
    kind = key = "embedding"

    def inputs(self, body: Body) -> list[RequestInput]:
        self.read_format(body)
        inputs = self._texts(body, "embed")
        has_ids = any(isinstance(request_input.prompt, list) and request_input.prompt for request_input in inputs)
        if has_ids and not (
            self.service.settings.allow_embedding_token_ids or self.service.settings.skip_tokenizer_init
        ):
            raise Refusal(
                "input",
                "holds token ids, which may be another tokenizer's; in LangChain, set "
                "check_embedding_ctx_length=False, or else start the server with --allow-embedding-token-ids",
            )
        return inputs


class Encode(_Pooled):
    """SGLang's shape."""

    def inputs(self, body: Body) -> list[RequestInput]:
        inputs = self._texts(body, "pool", "input_ids" if "input_ids" in body.rest else "text")
        ids = body.take("rid")
        if not isinstance(ids, list):
            return inputs
        if len(ids) != len(inputs):
            raise Refusal("rid", f"has {len(ids)} entries for {len(inputs)} prompts")
        return [
            replace(request_input, id=checked_id("rid", rid)) for request_input, rid in zip(inputs, ids, strict=True)
        ]

    def whole(self) -> object:
        pairs = zip(self.pooled, self.job.answers, strict=True)
        items = [{"embedding": each.tolist(), "meta_info": meta_info(self.job, answer)} for each, answer in pairs]
        return items if getattr(self, "is_batch", False) else items[0]


class Classify(Encode):
    id_prefix = "classify-"
    _labelling: Labelling | None = None

    def inputs(self, body: Body) -> list[RequestInput]:
        self._is_native = "text" in body.rest or "input_ids" in body.rest
        if "labels" in body.rest or not (self.service.model.runner.abilities.pooler or self._is_native):
            return self._labelled(body)
        for name in ("instructions", "calibrate"):
            if body.take(name):
                raise Refusal(name, "needs labels")
        if self._is_native:
            return [replace(request_input, task="classify") for request_input in super().inputs(body)]
        return self._texts(body, "classify")

    def _labelled(self, body: Body) -> list[RequestInput]:
        self._labelling = labelling = Labelling(
            body.take("labels"),
            body.take("instructions"),
            body.take_flag("show_labels", default=True),
            self.service.model,
        )
        self._calibrates, texts = body.take_flag("calibrate"), self._texts(body, "classify")
        for name in ("truncate_prompt_tokens", "dimensions", "use_activation", "add_generation_prompt"):
            if name in texts[0].fields:
                raise Refusal(name, "cannot be combined with labels")
        texts += [replace(texts[0], prompt=CONTENT_FREE)] * self._calibrates
        if (count := len(texts) * len(labelling.labels)) > MAX_SEQUENCES_PER_REQUEST:
            raise Refusal("labels", f"times the number of texts is {count}; the limit is {MAX_SEQUENCES_PER_REQUEST}")
        return [
            request_input
            for text in texts
            for request_input in labelling.inputs(text.prompt, replace(text, prompt=None))
        ]

    def whole(self) -> object:
        pooler = self.service.model.runner.abilities.pooler
        if self._labelling:
            count, answers = len(self._labelling.labels), self.job.answers
            groups = [answers[first : first + count] for first in range(0, len(answers), count)]
            prior = groups.pop() if self._calibrates else []
            results = [self._labelling.classify(group, prior) for group in groups]
            return self._classes(self._labelling.labels, [list(each.probs.values()) for each in results])
        if self._is_native or not pooler:
            return super().whole()
        return self._classes(pooler.labels, [each.tolist() for each in self.pooled])

    def _classes(self, labels: Sequence[str], rows: list[list[float]]) -> Json:
        return self.listing(
            [{"label": labels[row.index(max(row))], "probs": row, "num_classes": len(row)} for row in rows]
        )


class Score(_Pooled):
    id_prefix = "score-"

    def inputs(self, body: Body) -> list[RequestInput]:
        names = next((names for names in _PAIR_NAMES if all(name in body.rest for name in names)), _PAIR_NAMES[0])
        return self.pair(body, {name: body.take(name) for name in names})

    def pair(self, body: Body, sides: dict[str, object]) -> list[RequestInput]:
        for name, texts in sides.items():
            if isinstance(texts, list) and len(texts) > MAX_BATCH:
                raise Refusal(name, f"holds {len(texts)} texts; the limit is {MAX_BATCH}")
        self.pairs = Pairs(sides, self.template(body), self.service.model.runner.abilities.pooler)
        return self.pairs.inputs

    def whole(self) -> Json:
        return self.listing([{"object": "score", "score": score} for score in self.pairs.scores(self.pooled)])


class Rerank(Score):
    id_prefix = "rerank-"

    def inputs(self, body: Body) -> list[RequestInput]:
        query, documents, top = body.take("query"), body.take("documents"), body.take("top_n")
        self._shows_documents = body.take_flag("return_documents", default=True)
        if not isinstance(query, str):
            raise Refusal("query", f"should be a text, but is {brief(query)}")
        if top is not None and (type(top) is not int or top < 0):
            raise Refusal("top_n", f"should be a whole number from 0 up, but is {brief(top)}")
        self._top = top or None
        if isinstance(documents, list):  # Cohere's and Jina's clients may wrap each text
            documents = [each["text"] if isinstance(each, dict) and [*each] == ["text"] else each for each in documents]
        return self.pair(body, {"query": query, "documents": documents})

    def whole(self) -> Json:
        ranked = sorted(enumerate(self.pairs.scores(self.pooled)), key=lambda each: -each[1])[: self._top]
        results: list[Json] = [{"index": index, "relevance_score": score} for index, score in ranked]
        for result in results if self._shows_documents else ():
            result["document"] = {"text": self.pairs.documents[result["index"]]}
        return {"id": self.job.id, "model": self.model_name, "usage": self.job.usage(), "results": results}
