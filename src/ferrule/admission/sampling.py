"""Fills in a request's defaults, and checks its sampling fields against the model."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np

from ferrule.admission.request_input import Options
from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import Term
from ferrule.constraints.regex.translate import has_assertions, matching
from ferrule.core.errors import Refusal, StartupError, brief
from ferrule.core.params import SamplingParams
from ferrule.core.request import BadWords, Bias, Sampling
from ferrule.core.types import Json
from ferrule.model.vocabulary import Vocabulary

_DEFAULTS = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
_PASSED_ON = {"n", "min_tokens", "presence_penalty", "frequency_penalty"}
_PASSED_ON |= {"ignore_eos", "include_stop_str_in_output", "skip_special_tokens"}
_BIAS_LIMIT = 100.0


class SamplingRules:
    def __init__(self, vocabulary: Vocabulary, generation_config: Json, max_logprobs: int) -> None:
        self._vocabulary = vocabulary
        self._max_logprobs = vocabulary.model_size if max_logprobs == -1 else max_logprobs
        own = {name: generation_config[name] for name in _DEFAULTS if generation_config.get(name) is not None}
        suppressed = generation_config.get("suppress_tokens") or []
        try:
            SamplingParams(**own)
            if not isinstance(suppressed, list) or not all(isinstance(token, int) for token in suppressed):
                raise Refusal("suppress_tokens", f"should be a list of token ids, but is {brief(suppressed)}")
        except Refusal as refusal:
            raise StartupError(f"generation_config.json is wrong ({refusal}); correct it.") from None
        self._defaults = _DEFAULTS | own
        self._suppressed = {token: -_BIAS_LIMIT for token in suppressed if 0 <= token < vocabulary.model_size}
        self._bad_words = lru_cache(2)(self._spell_bad_words)  # the prompts of a batch have the same ones

    def check_logprobs(self, params: SamplingParams) -> None:
        self._alternatives("logprobs", params.logprobs)
        self._alternatives("prompt_logprobs", params.prompt_logprobs)

    def check_ids(self, params: SamplingParams, options: Options) -> None:
        size = self._vocabulary.model_size
        require_ids("logit_bias", params.logit_bias or (), size)
        if params.allowed_token_ids == []:
            raise Refusal("allowed_token_ids", "is empty, so nothing could be written")
        require_ids("allowed_token_ids", params.allowed_token_ids or (), min(size, self._vocabulary.size))
        require_ids("stop_token_ids", params.stop_token_ids or (), size)
        require_ids("logprob_token_ids", options.logprob_token_ids, size)

    def resolve(
        self, params: SamplingParams, options: Options, lengths: tuple[int, int], model_defaults: bool
    ) -> Sampling:
        """`lengths` are the prompt's and the most that the answer may have."""
        size, (prompt_length, max_tokens) = self._vocabulary.model_size, lengths
        logprobs = self._alternatives("logprobs", params.logprobs)
        prompt_logprobs = self._alternatives("prompt_logprobs", params.prompt_logprobs)
        if params.min_tokens > max_tokens:
            raise Refusal("min_tokens", f"is {params.min_tokens}, but at most {max_tokens} tokens may be generated")
        if options.first_scored_position > prompt_length:
            raise Refusal("first_scored_position", f"is beyond the prompt's {prompt_length} tokens")
        defaults = self._defaults if model_defaults else _DEFAULTS
        chosen: Json = defaults | params.model_dump(include={*_DEFAULTS, *_PASSED_ON}, exclude_none=True)
        chosen["top_k"] = min(max(chosen["top_k"], 0), size)
        bias = {**self._suppressed, **(params.logit_bias or {})}
        return Sampling(
            **chosen,
            max_tokens=max_tokens,
            seed=secrets.randbits(53) if params.seed is None or params.seed == -1 else params.seed,
            logit_bias=_bias(bias) if bias else None,
            allowed_token_ids=self._vocabulary.mask_of(params.allowed_token_ids) if params.allowed_token_ids else None,
            bad_words=self._bad_words(tuple(params.bad_words)) if params.bad_words else None,
            null_bias={_as_written(key): bias for key, bias in options.null_bias.items()},
            reports_probs=options.return_token_probs,
            stop=tuple(params.stop or ()),
            stop_regex={pattern: _stop_pattern(pattern) for pattern in options.stop_regex},
            first_scored_position=options.first_scored_position,
            logprob_token_ids=tuple(options.logprob_token_ids),
            stop_token_ids=frozenset(params.stop_token_ids or ()),
            logprobs=logprobs,
            prompt_logprobs=prompt_logprobs,
        )

    def _alternatives(self, name: str, count: int | None) -> int | None:
        if count is None:
            return None
        size = self._vocabulary.model_size
        count = size if count == -1 else count
        if count > self._max_logprobs:
            raise Refusal(name, f"asks for {brief(count)} alternatives, but --max-logprobs is {self._max_logprobs}")
        return min(count, size)

    def _spell_bad_words(self, words: tuple[str, ...]) -> BadWords:
        always: list[int] = []
        after: dict[int, list[tuple[bytes, int]]] = {}
        for text in {text for word in words for text in (word.lstrip(" ") or word, " " + word.lstrip(" "))}:
            for tokens in {tuple(self._vocabulary.encode(text)), tuple(self._vocabulary.spell(text.encode()))}:
                require_ids("bad_words", tokens, self._vocabulary.model_size)
                if len(tokens) > 1:
                    after.setdefault(tokens[-2], []).append((np.array(tokens[:-1], np.int32).tobytes(), tokens[-1]))
                else:
                    always += tokens
        return BadWords(self._vocabulary.mask_of(always), after)


def _as_written(key: str) -> bytes:
    return json.dumps(key, ensure_ascii=False)[1:-1].encode(errors="replace")


def _bias(by_token: Mapping[int, float]) -> Bias:
    values = np.fromiter(by_token.values(), np.float64).clip(-_BIAS_LIMIT, _BIAS_LIMIT)
    return Bias(np.fromiter(by_token, np.intp), values.astype(np.float32))


def _stop_pattern(pattern: str) -> Term:
    try:
        if has_assertions(pattern):
            raise PatternError("cannot hold anchors, lookahead or lookbehind")
        if (term := matching(pattern)).nullable:
            raise PatternError("matches the empty text")
    except (PatternError, RecursionError) as error:
        raise Refusal("stop_regex", f"cannot be used: {brief(pattern)} {error}") from None
    return term


def require_ids(name: str, tokens: Iterable[int], size: int) -> None:
    for token in tokens:
        if not 0 <= token < size:
            raise Refusal(name, f"holds the token id {brief(token)}, but ids run from 0 to {size - 1}")
