"""SGLang's /generate."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import FerruleError
from ferrule.core.output import Score
from ferrule.core.types import Json
from ferrule.server.body import Sent
from ferrule.server.dialects.openai.dialect import OPENAI
from ferrule.server.dialects.sglang.generate_body import GenerateBody, split_batch
from ferrule.server.exchange import Exchange
from ferrule.serving.answer import Answer
from ferrule.serving.reports import meta_info


class Generate(Exchange[GenerateBody]):
    dialect = OPENAI
    body_type = GenerateBody
    cut_answers = "all"

    def parse(self, sent: Sent) -> list[RequestInput]:
        """Each prompt of a batch is read as a body of its own."""
        self._incremental = self.service.settings.incremental_streaming_output
        batch = split_batch(sent)
        self._is_batch = batch is not None
        if batch is None:
            return super().parse(sent)
        inputs = []
        for index, each in enumerate(batch):
            (request_input,) = super().parse(each)
            inputs.append(replace(request_input, id=request_input.id or f"{self._id}_{index}"))
            sent.rest = each.rest
        return inputs

    def inputs(self, body: GenerateBody) -> list[RequestInput]:
        return [body.as_input()]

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
        return [logprob, token, self.vocabulary.token_text(token) if self.body.return_text_in_logprobs else None]
