"""POST /v1/completions"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from pydantic import SkipValidation

from ferrule.admission.request_input import RequestInput
from ferrule.core.output import Score
from ferrule.core.params import with_fields
from ferrule.core.types import Json
from ferrule.server.dialects.openai.common import ChoicesBody, ChoicesExchange
from ferrule.server.fields import Prompts, each_prompt
from ferrule.server.wire import check_shared
from ferrule.serving.answer import Answer

_DEFAULT_MAX_TOKENS = 16


class CompletionsBody(ChoicesBody):
    prompt: Prompts = ""
    prompt_embeds: SkipValidation[str | list[str] | None] = None  # admission unpacks and checks them


class Completions(ChoicesExchange[CompletionsBody]):
    body_type = CompletionsBody
    id_prefix = "cmpl-"
    whole_kind = chunk_kind = "text_completion"

    def inputs(self, body: CompletionsBody) -> list[RequestInput]:
        self._offsets: Counter[int] = Counter()
        params = body.params
        if params.max_tokens is None and "max_tokens" not in body.sent.nulls:
            params = with_fields(params, max_tokens=_DEFAULT_MAX_TOKENS)
        if body.options.echo and params.logprobs is not None and params.prompt_logprobs is None:
            params = with_fields(params, prompt_logprobs=params.logprobs)
        template, inputs = replace(self.template(body), params=params), []
        if body.prompt_embeds is not None:
            spelling = {**template.spelling, "prompt": "prompt_embeds"}
            batch = each_prompt("prompt_embeds", body.prompt_embeds)
            inputs += [replace(template, embeddings=each, spelling=spelling) for each in batch]
        if body.prompt or not inputs:
            inputs += [replace(template, prompt=each) for each in each_prompt("prompt", body.prompt)]
        check_shared(
            [value for name, value in body.sent.given.items() if name not in ("prompt", "prompt_embeds")], len(inputs)
        )
        return inputs

    def whole(self) -> Json:
        choices = [self._choice(answer, first=True) for answer in self.job.answers]
        return self.envelope(self.whole_kind, choices) | {"usage": self.usage()}

    def chunks_for(self, update: Answer, first: bool) -> list[Json]:
        return [self.envelope(self.chunk_kind, [self._choice(update, first)])]

    def _choice(self, answer: Answer, first: bool) -> Json:
        choice = self.choice(answer) | {"text": answer.text} | (self.prompt_details(answer) if first else {})
        scored: list[tuple[int, Score | None]] = [(score.token, score) for score in answer.scores]
        if first and self.body.options.echo and self.job.requests:
            request_input, request = self.job.inputs[answer.prompt_index], self.job.requests[answer.prompt_index]
            tokens = request.prompt
            intact = (
                isinstance(request_input.prompt, str)
                and request_input.options.truncate_prompt_tokens is None
                and not request.source
            )
            choice["text"] = f"{request_input.prompt if intact else self.vocabulary.decode(tokens)}{answer.text}"
            scored[:0] = zip(tokens, [None, *answer.prompt_scores], strict=False)
        if self.service.settings.skip_tokenizer_init:
            choice["text"] = ""
        if self.body.params.logprobs is not None:
            choice["logprobs"] = self._logprobs(answer.index, scored)
        return choice

    def _logprobs(self, index: int, scored: list[tuple[int, Score | None]]) -> Json:
        offsets = []
        for token, _ in scored:
            offsets.append(self._offsets[index])
            self._offsets[index] += sum(not 0x80 <= byte < 0xC0 for byte in self.vocabulary.pieces[token])
        return {
            "tokens": [self.token_name(token) for token, _ in scored],
            "token_logprobs": [score and score.logprob for _, score in scored],
            "top_logprobs": [score and self._alternatives(score) for _, score in scored],
            "text_offset": offsets,
        }

    def _alternatives(self, score: Score) -> dict[str, float]:
        named: dict[str, float] = {}
        for token, logprob in zip(score.top_tokens.tolist(), score.top_logprobs.tolist(), strict=True):
            named.setdefault(self.token_name(token), logprob)
        return named | {self.token_name(score.token): score.logprob}
