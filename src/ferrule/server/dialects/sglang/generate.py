"""SGLang's /generate."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from ferrule.admission.request_input import FIELDS, RequestInput
from ferrule.admission.unsupported import UNSUPPORTED
from ferrule.core.errors import FerruleError, Refusal, brief
from ferrule.core.output import Score
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.exchange import Exchange, checked_batch, checked_id
from ferrule.serving.answer import Answer
from ferrule.serving.reports import meta_info

_DEFAULT_MAX_TOKENS = 128
_SCORING = {"logprobs", "prompt_logprobs", "logprob_token_ids", "first_scored_position", "echo"}
_TOP_LEVEL = {"priority", "cache_salt", "data_parallel_rank", "on_length", "lora_path", "decoder_prompt", *UNSUPPORTED}
# In a batch, each of these is one value for all prompts or a list with one for each.
_PER_PROMPT = ["sampling_params", "rid", "return_logprob", "top_logprobs_num", "logprob_start_len", "token_ids_logprob"]
_PER_PROMPT += ["priority", "cache_salt", "extra_key", "lora_path", "image_data"]
_SPELLING = {
    "max_tokens": "max_new_tokens",
    "logprobs": "top_logprobs_num",
    "prompt_logprobs": "top_logprobs_num",
    "logprob_token_ids": "token_ids_logprob",
    "first_scored_position": "logprob_start_len",
}


class Generate(Exchange):
    reads_cut_answers = True

    def inputs(self, body: Body) -> list[RequestInput]:
        self._incremental = self.service.settings.incremental_streaming_output
        self._with_text = body.take_flag("return_text_in_logprobs")
        given = [name for name in ("text", "input_ids", "input_embeds") if name in body.rest]
        if len(given) != 1:
            raise Refusal("text", "or else input_ids or input_embeds is required, and only one of them")
        name, prompt = given[0], body.take(*given)
        batch = checked_batch(name, prompt)
        if name == "input_embeds" and batch and not (isinstance(batch[0], list) and checked_batch(name, batch[0])):
            batch = None  # these are one prompt's rows
        self._is_batch = batch is not None
        if batch is None:
            return [self._input(name, prompt, body, None)]
        varying = {key: body.take(key) for key in _PER_PROMPT if key in body.rest}
        shared, inputs = dict(body.rest), []
        for index, each in enumerate(batch):
            item = Body(shared | {key: _item(key, value, index, len(batch)) for key, value in varying.items()})
            inputs.append(self._input(name, each, item, f"{self._id}_{index}"))
            body.rest = item.rest
        return inputs

    def _input(self, name: str, prompt: object, body: Body, default_id: str | None) -> RequestInput:
        if name != "input_embeds" and isinstance(prompt, str) != (name == "text"):
            raise Refusal(
                name, f"should be {'text' if name == 'text' else 'a list of token ids'}, but is {brief(prompt)}"
            )
        given, images = body.take("sampling_params"), body.take("image_data")
        if not isinstance(given, dict | None):
            raise Refusal("sampling_params", f"should be an object, but is {brief(given)}")
        params = Body(given or {})
        params.take("stream_interval")
        fields = body.take_fields(_TOP_LEVEL) | params.take_fields(FIELDS - _SCORING) | _scoring(body)
        if "max_new_tokens" not in params.nulls:
            fields.setdefault("max_tokens", _DEFAULT_MAX_TOKENS)
        constraints = body.take_constraints() | params.take_constraints()
        if params.rest:
            raise Refusal("sampling_params", f"has the unknown key {brief(next(iter(params.rest)))}")
        rid = body.take("rid")
        return RequestInput(
            id=default_id if rid is None else checked_id("rid", rid),
            prompt=None if name == "input_embeds" else prompt,
            embeddings=prompt if name == "input_embeds" else None,
            media={"image": images} if images else None,
            fields=fields,
            constraints=constraints,
            spelling=_SPELLING | body.spelling | params.spelling | {"prompt": name, "multi_modal_data": "image_data"},
            model_defaults=False,
            may_only_score=True,
        )

    def whole(self) -> object:
        items = [self._item(answer, answer) for answer in self.job.answers]
        return items if self._is_batch or len(items) > 1 else items[0]

    async def events(self) -> AsyncIterator[Json]:
        self._sent: dict[int, Answer] = {}
        async for update in self.job.updates():
            sent = self._sent.setdefault(update.index, Answer(index=update.index, prompt_index=update.prompt_index))
            sent.extend(update)
            yield self._indexed(self._item(sent, update if self._incremental else sent), update.index)

    def failure_event(self, error: FerruleError) -> Json:
        answer = next((each for each in self._sent.values() if not each.finish), Answer(index=0, prompt_index=0))
        shown = Answer(index=0, prompt_index=answer.prompt_index) if self._incremental else answer
        return self._indexed(self._item(answer, shown), answer.index) | {"error": super().failure_event(error)["error"]}

    def _indexed(self, item: Json, index: int) -> Json:
        return item | {"index": index} if self._is_batch or len(self.job.answers) > 1 else item

    def _item(self, so_far: Answer, shown: Answer) -> Json:
        text = {} if self.service.settings.skip_tokenizer_init else {"text": shown.text}
        return text | {
            "output_ids": shown.tokens,
            "meta_info": meta_info(self.job, so_far) | self._logprobs(so_far, shown),
        }

    def _logprobs(self, so_far: Answer, shown: Answer) -> Json:
        request = self.job.requests[so_far.prompt_index] if self.job.requests else None
        if request is None or request.sampling.logprobs is None:
            return {}
        sampling, prompt = request.sampling, request.prompt
        # The prompt's first token has no logprob. Without `logprob_start_len`, its last one stands in as SGLang has it.
        unscored = (
            [prompt[-1]] if sampling.prompt_logprobs is None else list(prompt[: sampling.first_scored_position == 0])
        )
        result: Json = {}
        for side, blanks, scores in (("input", unscored, so_far.prompt_scores), ("output", [], shown.scores)):
            nothing: list[Any] = [None] * len(blanks)
            own = [self._triple(None, token) for token in blanks]
            result[f"{side}_token_logprobs"] = own + [self._triple(score.logprob, score.token) for score in scores]
            if sampling.logprobs:
                result[f"{side}_top_logprobs"] = nothing + [self._top(score) for score in scores]
            if listed := sampling.logprob_token_ids:
                rows = [list(map(self._triple, score.listed, listed)) for score in scores]
                result[f"{side}_token_ids_logprobs"] = nothing + rows
        return result

    def _top(self, score: Score) -> list[object]:
        return list(map(self._triple, score.top_logprobs.tolist(), score.top_tokens.tolist()))

    def _triple(self, logprob: float | None, token: int) -> list[object]:
        return [logprob, token, self.vocabulary.token_text(token) if self._with_text else None]


def _item(name: str, value: object, index: int, count: int) -> object:
    is_shared_ids = (
        name == "token_ids_logprob" and isinstance(value, list) and all(isinstance(each, int) for each in value)
    )
    if not isinstance(value, list) or is_shared_ids:
        return value
    if len(value) != count:
        raise Refusal(name, f"has {len(value)} entries for {count} prompts")
    return value[index]


def _scoring(body: Body) -> Json:
    wanted, top = body.take_flag("return_logprob"), body.take("top_logprobs_num")
    start, listed = body.take("logprob_start_len"), body.take("token_ids_logprob")
    if not wanted:
        if top or listed:
            raise Refusal("top_logprobs_num" if top else "token_ids_logprob", "needs return_logprob to be true")
        return {}
    fields: Json = {"logprobs": 0 if top is None else top, "logprob_token_ids": [] if listed is None else listed}
    return (
        fields
        if start in (None, -1)
        else fields | {"prompt_logprobs": fields["logprobs"], "first_scored_position": start}
    )
