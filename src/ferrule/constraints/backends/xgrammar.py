"""XGrammar. It lets some schema keywords go unenforced, which the final check then catches."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xgrammar

from ferrule.constraints.backends import Translation
from ferrule.constraints.grammars import is_gbnf
from ferrule.constraints.spec import FLEXIBLE_WHITESPACE, ConstraintError, Spec
from ferrule.constraints.tags import read_tags
from ferrule.model.pieces import Pieces


class XGrammarBackend:
    def __init__(self, pieces: Pieces) -> None:
        self._size = pieces.model_size
        hidden = pieces.special_ids - {pieces.eos_ids[0]}
        texts = [b"" if token in hidden else piece for token, piece in enumerate(pieces.pieces[: self._size])]
        self._info = xgrammar.TokenizerInfo(texts, vocab_size=self._size, stop_token_ids=[pieces.eos_ids[0]])

    def translate(self, spec: Spec) -> Translation:
        compiler = xgrammar.GrammarCompiler(self._info, max_threads=1, cache_enabled=False)
        return Translation("xgrammar", compiler.compile_grammar(_grammar(spec)).serialize_json())

    def load(self, grammar: str) -> Callable[[], _Matcher]:
        compiled = xgrammar.CompiledGrammar.deserialize_json(grammar, self._info)
        return lambda: _Matcher(xgrammar.GrammarMatcher(compiled), self._size)


def _grammar(spec: Spec) -> Any:
    grammar, value = xgrammar.Grammar, spec.value
    match spec.kind:
        case "json" if spec.whitespace in (None, ""):
            separators = (", ", ": ") if spec.whitespace is None else (",", ":")
            return grammar.from_json_schema(
                spec.source,
                any_whitespace=False,
                separators=separators,
                strict_mode=spec.for_pydantic and isinstance(value, dict) and bool(value.get("properties")),
            )
        case "json" if spec.whitespace == FLEXIBLE_WHITESPACE:
            return grammar.from_json_schema(spec.source, max_whitespace_cnt=20, strict_mode=False)
        case "json":
            raise ConstraintError("whitespace_pattern is not supported")
        case "regex":
            return grammar.from_regex(value)
        case "choice":
            return grammar.from_ebnf("root ::= " + " | ".join(json.dumps(each, ensure_ascii=False) for each in value))
        case "grammar":
            return grammar.from_ebnf(value) if is_gbnf(value) else grammar.from_lark(value)
    return grammar.from_structural_tag(json.dumps({"type": "structural_tag", "format": read_tags(value)}))


class _Matcher:
    def __init__(self, matcher: Any, size: int) -> None:
        self._matcher = matcher
        self._words = np.empty((1, -(-size // 32)), np.int32)

    def mask(self) -> bytes:
        self._matcher.fill_next_token_bitmask(self._words)
        return self._words.tobytes()

    def consume(self, token: int) -> None:
        if not self._matcher.accept_token(token):
            raise ConstraintError("xgrammar refused a token that it had allowed")
