"""llguidance: the default, and the only backend with narrowing, forced tokens and closing."""

from __future__ import annotations

from collections.abc import Callable

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from ferrule.constraints.backends import Translation, allows
from ferrule.constraints.lark import to_lark
from ferrule.constraints.outline import FreeForm, can_close
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.model.pieces import Pieces


def _limits(lexer_fuel: int) -> LLParserLimits:
    return LLParserLimits(
        max_items_in_row=8000, step_lexer_fuel=lexer_fuel, max_lexer_states=50_000, verbose_errors=False
    )


# These bound the work of one mask, to some tens of milliseconds.
_LIMITS = _limits(500_000)
# A quote's first mask visits every place in the text. The longest texts need up to half of this.
_QUOTING_LIMITS = _limits(10_000_000)


class _TokenSource:
    """llguidance's own reading of tokenizer.json would force the text "<|im_end|>" as that special token."""

    bos_token_id = None

    def __init__(self, pieces: Pieces) -> None:
        written = pieces.pieces[: pieces.model_size]
        self.tokens = [piece or b"<unused>" for piece in written]
        self.special_token_ids = [
            token for token, piece in enumerate(written) if not piece or token in pieces.special_ids
        ]
        self.eos_token_id = pieces.eos_ids[0]
        self._spell = pieces.spell

    def __call__(self, text: bytes) -> list[int]:
        return self._spell(text)


class GuidanceBackend:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._tokenizer = LLTokenizer(TokenizerWrapper(_TokenSource(pieces)))

    def translate(self, spec: Spec) -> Translation:
        from ferrule.constraints.outlining import Outliner  # it brings jsonschema, which the parent never needs

        outliner = Outliner(spec, self._pieces)
        outline = outliner.outline()
        lark = outline.lark if isinstance(outline, FreeForm) else to_lark(outline)
        narrowings = tuple(dict.fromkeys(outliner.narrowings))
        return Translation("guidance", lark, outline if can_close(outline) else None, narrowings, outliner.value_types)

    def load(self, grammar: str) -> Callable[[], GuidanceMatcher]:
        limits = _QUOTING_LIMITS if '%regex {"substring_chunks"' in grammar else _LIMITS
        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(grammar), log_level=0, limits=limits)
        return GuidanceMatcher(matcher).copy


class GuidanceMatcher:
    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher
        self._raise_if_failed()

    def copy(self) -> GuidanceMatcher:
        return GuidanceMatcher(self._matcher.deep_copy())

    def mask(self) -> bytes:
        mask = self._matcher.compute_bitmask()
        self._raise_if_failed()
        return mask

    def consume(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._raise_if_failed()

    def consume_forced(self) -> list[int]:
        forced = [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()
        if forced:
            self._matcher.consume_tokens(forced)
        self._raise_if_failed()
        return forced

    def forced_bytes(self) -> bytes:
        return b"" if self._matcher.is_stopped() else self._matcher.compute_ff_bytes()

    def allows(self, tokens: list[int]) -> bool:
        if self._matcher.is_stopped():
            return len(tokens) == 1 and allows(self.mask(), tokens[0])
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def undo(self, count: int) -> None:
        self._matcher.rollback(count)
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._matcher.is_error():
            raise ConstraintError("llguidance: " + " ".join(self._matcher.get_error()[:400].split()))
