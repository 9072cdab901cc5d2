"""Routes that answer with vectors, classes or scores."""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

from pydantic import Field, SkipValidation

from ferrule.admission.request_input import Options, PoolingOptions, RequestInput
from ferrule.core.errors import FerruleError, Refusal
from ferrule.core.params import given_fields
from ferrule.core.prompt_batch import is_batch
from ferrule.core.types import Floats, Json
from ferrule.server.body import Flat
from ferrule.server.dialects.openai.dialect import OPENAI, OpenAIBody, usage
from ferrule.server.exchange import Exchange
from ferrule.server.fields import Messages, Prompts, checked_id, each_prompt
from ferrule.server.wire import check_shared, to_json
from ferrule.serving.compound_job import CompoundJob
from ferrule.serving.job import Caller, Job
from ferrule.serving.reports import meta_info
from ferrule.tasks.classification import labelling_question, state_of
from ferrule.tasks.decisions.decider import decider_of
from ferrule.tasks.decisions.questions import Question

_OPTIONS = ["truncate_prompt_tokens", "truncation_side", "add_special_tokens", "priority", "cache_salt"]
_OPTIONS += ["data_parallel_rank", "lora_path", "add_generation_prompt", "chat_template_kwargs"]
_UNSUPPORTED = ("image_data", "audio_data", "video_data", "input_embeds", "max_tokens_per_doc")
_MOST_PROBABILITIES = 32_768
_PROMPT_FIELDS = ("input", "text", "input_ids", "messages")


class PoolingBody(OpenAIBody):
    embed_dtype: Literal["float32"] = "float32"
    endianness: Literal["little"] = "little"
    options: Annotated[Options, Flat(only=_OPTIONS)]
    pooling: Annotated[PoolingOptions, Flat()]


class TextsBody(PoolingBody):
    messages: Messages | None = None


class EmbedBody(TextsBody):
    input: Prompts | None = None
    encoding_format: Literal["float", "base64"] = "float"


class PoolBody(EmbedBody):
    task: Annotated[str, Field(examples=["embed", "token_embed", "classify", "token_classify", "score"])] = "pool"


class EncodeBody(TextsBody):
    text: Prompts | None = None
    input_ids: Prompts | None = None
    rid: SkipValidation[str | list[str] | None] = None


class ClassifyBody(EncodeBody):
    input: Prompts | None = None
    labels: SkipValidation[list[str] | None] = None  # `labelling_question` checks them
    instructions: str | None = None
    show_labels: bool = True
    calibrate: bool | None = None


B = TypeVar("B", bound=PoolingBody)


class Pooled(Exchange[B]):
    dialect = OPENAI
    is_batch = False

    def template(self, body: PoolingBody) -> RequestInput:
        """What all of a body's inputs share."""
        if body.stream:
            raise Refusal("stream", "is not supported on this route")
        for name, value in body.sent.take(_UNSUPPORTED).items():
            if value:
                raise Refusal(name, "is not supported on this route")
        return RequestInput(options=body.options, pooling=body.pooling, spelling=body.sent.spelling | {"task": "model"})

    def texts(self, body: TextsBody, task: str, name: str = "input") -> list[RequestInput]:
        """From the field with this name, or else from the messages."""
        template, given = self.template(body), getattr(body, name)
        template = replace(template, task=task, spelling={**template.spelling, "prompt": name})
        used = "messages" if given is None else name
        body.sent.leave(*(other for other in _PROMPT_FIELDS if other != used))
        if given is not None:
            self.is_batch, prompts = is_batch(given), each_prompt(name, given)
            check_shared([value for key, value in body.sent.given.items() if key != name], len(prompts))
            return [replace(template, prompt=each) for each in prompts]
        if body.messages is None:
            raise Refusal(name, "is required")
        return [replace(template, messages=body.messages)]

    def events(self) -> AsyncIterator[Json]:
        raise AssertionError("a stream has been refused")

    @property
    def pooled(self) -> list[Floats]:
        return [answer.pooled for answer in self.job.answers if answer.pooled is not None]

    def listing(self, items: list[Json]) -> Json:
        data = [{"index": index, **item} for index, item in enumerate(items)]
        head = {"id": self.job.id, "object": "list", "created": int(self.job.created), "model": self.model_name}
        return head | {"data": data, "usage": usage(self.job)}

    def vectors(self, kind: str, key: str, encoding: str) -> Json:
        def written(values: Floats) -> object:
            return (
                base64.b64encode(values.astype("<f4").tobytes()).decode() if encoding == "base64" else values.tolist()
            )

        return self.listing([{"object": kind, key: written(each)} for each in self.pooled])


class Pool(Pooled[PoolBody]):
    body_type = PoolBody
    id_prefix = "pool-"

    def inputs(self, body: PoolBody) -> list[RequestInput]:
        if body.task == "generate":
            raise Refusal("task", "cannot be generate on this route")
        return [replace(each, spelling={**each.spelling, "task": "task"}) for each in self.texts(body, body.task)]

    def whole(self) -> Json:
        return self.vectors("pooling", "data", self.body.encoding_format)


class Embed(Pooled[EmbedBody]):
    body_type = EmbedBody
    id_prefix = "embd-"

    def inputs(self, body: EmbedBody) -> list[RequestInput]:
        inputs, settings = self.texts(body, "embed"), self.service.settings
        has_ids = any(isinstance(request_input.prompt, list) and request_input.prompt for request_input in inputs)
        if has_ids and not (settings.allow_embedding_token_ids or settings.skip_tokenizer_init):
            raise Refusal(
                "input",
                "holds token ids, which may be another tokenizer's; in LangChain, set "
                "check_embedding_ctx_length=False, or else start the server with --allow-embedding-token-ids",
            )
        return inputs

    def whole(self) -> Json:
        return self.vectors("embedding", "embedding", self.body.encoding_format)


E = TypeVar("E", bound=EncodeBody)


class _InSGLangsShape(Pooled[E]):
    def native_inputs(self, body: EncodeBody, task: str) -> list[RequestInput]:
        inputs = self.texts(body, task, "text" if body.input_ids is None else "input_ids")
        if body.rid is None:
            return inputs
        if len(body.rid) != len(inputs):  # the exchange has taken a single id
            raise Refusal("rid", f"has {len(body.rid)} entries for {len(inputs)} prompts")
        return [replace(each, id=checked_id("rid", rid)) for each, rid in zip(inputs, body.rid, strict=True)]

    def whole(self) -> object:
        pairs = zip(self.pooled, self.job.answers, strict=True)
        items = [{"embedding": each.tolist(), "meta_info": meta_info(self.job, answer)} for each, answer in pairs]
        return items if self.is_batch else items[0]


class Encode(_InSGLangsShape[EncodeBody]):
    body_type = EncodeBody

    def inputs(self, body: EncodeBody) -> list[RequestInput]:
        return self.native_inputs(body, "pool")


class Classify(_InSGLangsShape[ClassifyBody]):
    body_type = ClassifyBody
    id_prefix = "classify-"
    _question: Question | None = None

    def inputs(self, body: ClassifyBody) -> list[RequestInput]:
        self._is_native = body.text is not None or body.input_ids is not None
        if body.rid and (body.labels is not None or not self._is_native):
            body.sent.leave("rid")
        if body.labels is not None or not (self.service.model.runner.abilities.pooler or self._is_native):
            return self._labelled(body)
        if body.instructions or body.calibrate:
            raise Refusal("instructions" if body.instructions else "calibrate", "needs labels")
        body.sent.leave("show_labels")
        if self._is_native:
            return self.native_inputs(body, "classify")
        return self.texts(body, "classify")

    def _labelled(self, body: ClassifyBody) -> list[RequestInput]:
        self._question = labelling_question(body.labels, body.instructions, body.show_labels)
        texts, given = self.texts(body, "classify"), given_fields(body.options) | given_fields(body.pooling)
        for name in ("truncate_prompt_tokens", "dimensions", "use_activation", "prompt_name", "add_generation_prompt"):
            if name in given:
                raise Refusal(name, "cannot be combined with labels")
        if (count := len(texts) * len(self._question.options)) > _MOST_PROBABILITIES:
            raise Refusal("labels", f"times the number of texts is {count}; the limit is {_MOST_PROBABILITIES}")
        self._states = [state_of("input", each.prompt) for each in texts]
        return texts

    def start(self, caller: Caller, inputs: list[RequestInput], error: FerruleError | None) -> Job:
        return self.service.start(caller, inputs, error, work=self._label if self._question else None)

    async def _label(self, job: CompoundJob) -> str:
        assert self._question
        spelling = {**job.inputs[0].spelling, "messages": "input", "questions": "labels", "model": "labels"}
        template = replace(job.inputs[0], prompt=(), owner=self.owner, spelling=spelling)
        removes_liking = self.body.calibrate is not False
        decisions = await decider_of(self.service).decide_each(
            self._states, self._question, template, job.step, removes_liking
        )
        self._probs = [list(each.probabilities.values()) for each in decisions]
        return to_json([each.choice for each in decisions]).decode()

    def whole(self) -> object:
        pooler = self.service.model.runner.abilities.pooler
        if self._question:
            return self._classes(self._question.names, self._probs)
        if self._is_native or not pooler:
            return super().whole()
        return self._classes(pooler.labels, [each.tolist() for each in self.pooled])

    def _classes(self, labels: Sequence[str], rows: list[list[float]]) -> Json:
        return self.listing(
            [{"label": labels[row.index(max(row))], "probs": row, "num_classes": len(row)} for row in rows]
        )
