"""Masks and forced tokens from llguidance."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from ferrule.errors import Refusal
from ferrule.request import Json, Mask
from ferrule.vocabulary import Vocabulary

_LIMITS = LLParserLimits(verbose_errors=False)


class Guidance:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.ordinary = ~vocabulary.mask_of(vocabulary.eos_ids)
        pieces = vocabulary.pieces[: vocabulary.model_size]
        special = [token for token, piece in enumerate(pieces) if not piece or token in vocabulary.special_ids]
        # llguidance's own reading of tokenizer.json would force the text "<|im_end|>" as that special token.
        source = _Source(tokens=[piece or b"<unused>" for piece in pieces], special_token_ids=special)
        source.eos_token_id, source.bos_token_id, source.spell = vocabulary.eos_ids[0], None, vocabulary.spell
        self.tokenizer = LLTokenizer(TokenizerWrapper(source))

    def compile(self, schema: Json, param: str) -> Grammar:
        schema = {key: value for key, value in schema.items() if key != "x-guidance"}
        text = LLMatcher.grammar_from_json_schema(
            schema, overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        )
        matcher = LLMatcher(self.tokenizer, text, log_level=0, limits=_LIMITS)
        if matcher.is_error():
            raise Refusal(param, f"the schema does not compile: {matcher.get_error()[:500]}")
        return Grammar(self, matcher, param)


class _Source(SimpleNamespace):
    def __call__(self, text: bytes) -> list[int]:
        tokens: list[int] = self.spell(text)
        return tokens


class Grammar:
    def __init__(self, guidance: Guidance, matcher: LLMatcher, param: str) -> None:
        self.param = param
        self._guidance = guidance
        self._matcher = matcher

    def cursor(self) -> GrammarCursor:
        return GrammarCursor(self._guidance, self._matcher.deep_copy(), self.param)

    def accepts(self, text: str) -> bool:
        matcher = self._matcher.deep_copy()
        return matcher.consume_tokens(self._guidance.vocabulary.spell(text.encode())) and matcher.is_accepting()


class GrammarCursor:
    def __init__(self, guidance: Guidance, matcher: LLMatcher, param: str) -> None:
        self._guidance = guidance
        self._matcher = matcher
        self._param = param

    @property
    def complete(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def ended(self) -> bool:
        return self._matcher.is_stopped()

    def begin(self) -> list[int]:
        forced = [] if self.ended else self._matcher.compute_ff_tokens()
        if forced:
            self._matcher.consume_tokens(forced)
        self._raise_if_failed()
        return forced

    def mask(self) -> Mask:
        words = np.frombuffer(self._matcher.compute_bitmask(), np.uint32)
        self._raise_if_failed()
        return words[: len(self._guidance.ordinary)] & self._guidance.ordinary

    def advance(self, token: int) -> list[int]:
        self._matcher.consume_token(token)
        return [token, *self.begin()]

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            raise Refusal(self._param, f"the grammar failed: {self._matcher.get_error()[:500]}")
