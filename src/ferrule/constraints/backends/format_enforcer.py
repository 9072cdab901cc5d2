"""LM Format Enforcer: schemas, regular expressions and choices, in Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import lmformatenforcer as enforcer

from ferrule.constraints.backends import Translation, mask_from
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError, Spec
from ferrule.model.pieces import Pieces


class FormatEnforcerBackend:
    def __init__(self, pieces: Pieces) -> None:
        self._size = pieces.model_size
        texts = ((token, pieces.token_text(token)) for token in pieces.ordinary_ids.values())
        self._tokens = enforcer.TokenEnforcerTokenizerData(
            [(token, text, True) for token, text in texts if "\ufffd" not in text],  # it reads whole characters
            lambda tokens: "".join(map(pieces.token_text, tokens)),
            pieces.eos_ids[0],
            False,
            self._size,
        )

    def translate(self, spec: Spec) -> Translation:
        if spec.kind not in ("json", "regex", "choice"):
            raise ConstraintError("grammars, structural tags and tools are not supported")
        if spec.whitespace not in (None, FLEXIBLE_WHITESPACE):
            raise ConstraintError("whitespace_pattern is not supported")
        return Translation("lm-format-enforcer", spec)

    def load(self, grammar: Spec) -> Callable[[], _Matcher]:
        def parser() -> Any:
            if grammar.kind == "choice":
                return enforcer.UnionParser([enforcer.StringParser(each) for each in grammar.value])
            return (enforcer.JsonSchemaParser if grammar.kind == "json" else enforcer.RegexParser)(grammar.value)

        return lambda: _Matcher(enforcer.TokenEnforcer(self._tokens, parser()), self._size)


class _Matcher:
    def __init__(self, tokens: Any, size: int) -> None:
        self._enforcer, self._size = tokens, size
        self._written: list[int] = []

    def mask(self) -> bytes:
        return mask_from(self._enforcer.get_allowed_tokens(self._written).allowed_tokens, self._size)

    def consume(self, token: int) -> None:
        self._written.append(token)
