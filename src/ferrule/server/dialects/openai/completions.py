"""POST /v1/completions"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ferrule.admission.request_input import RequestInput
from ferrule.core.output import Score
from ferrule.core.types import Json
from ferrule.server.body import Body
from ferrule.server.dialects.openai.common import ChoicesExchange
from ferrule.server.exchange import checked_batch
from ferrule.serving.answer import Answer

_DEFAULT_MAX_TOKENS = 16


class Completions(ChoicesExchange):
    id_prefix = "cmpl-"
    whole_kind = chunk_kind = "text_completion"

    def inputs(self, body: Body) -> list[RequestInput]:
        self.read_presentation(body)
        prompt, embeddings = body.take("prompt"), body.take("prompt_embeds")
        fields, constraints = body.take_fields(), body.take_constraints()
        if "max_tokens" not in body.nulls:
            fields.setdefault("max_tokens", _DEFAULT_MAX_TOKENS)
        self._echo, self._scored = fields.get("echo"), "logprobs" in fields
        self._offsets: Counter[int] = Counter()
        if self._echo and self._scored:
            fields.setdefault("prompt_logprobs", fields["logprobs"])
        template = RequestInput(fields=fields, constraints=constraints, spelling=body.spelling)
        inputs = []
        if embeddings is not None:
            spelling = body.spelling | {"prompt": "prompt_embeds"}
            batch = checked_batch("prompt_embeds", embeddings) or [embeddings]
            inputs += [replace(template, embeddings=each, spelling=spelling) for each in batch]
        if prompt or not inputs:
            inputs += [replace(template, prompt=each) for each in checked_batch("prompt", prompt) or [prompt]]
        return inputs

    def whole(self) -> Json:
        choices = [self._choice(answer, first=True) for answer in self.job.answers]
        return self.envelope(self.whole_kind, choices) | {"usage": self.job.usage()}

    def chunks_for(self, update: Answer, first: bool) -> list[Json]:
        return [self.envelope(self.chunk_kind, [self._choice(update, first)])]

    def _choice(self, answer: Answer, first: bool) -> Json:
        choice = self.choice(answer) | {"text": answer.text} | (self.prompt_details(answer) if first else {})
        scored: list[tuple[int, Score | None]] = [(score.token, score) for score in answer.scores]
        if first and self._echo and self.job.requests:
            request_input, request = self.job.inputs[answer.prompt_index], self.job.requests[answer.prompt_index]
            tokens = request.prompt
            intact = (
                isinstance(request_input.prompt, str)
                and "truncate_prompt_tokens" not in request_input.fields
                and not request.source
            )
            choice["text"] = f"{request_input.prompt if intact else self.vocabulary.decode(tokens)}{answer.text}"
            scored[:0] = zip(tokens, [None, *answer.prompt_scores], strict=False)
        if self.service.settings.skip_tokenizer_init:
            choice["text"] = ""
        if self._scored:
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
