"""The ways other than JSON in which models write a call's arguments."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

_JSON_WORDS = (("null", "null"), ("true", "true"), ("false", "false"))
_PYTHON_WORDS = (("None", "null"), ("True", "true"), ("False", "false"))

GEMMA_QUOTE = '<|"|>'


class Quotes(NamedTuple):
    """What stands around a string, or around a key and up to its value."""

    start: str
    end: str

    @property
    def escapes(self) -> bool:
        """Otherwise the text stands as it is, and cannot hold `end`."""
        return self.start in ('"', "'")


JSON_QUOTES = Quotes('"', '"')
_JSON_KEY = Quotes('"', '": ')


@dataclass(frozen=True, kw_only=True)
class Syntax:
    """Of one container. Where there is a choice, the first is the usual one."""

    object_end: str = "}"
    comma: str = ", "
    keys: tuple[Quotes, ...] = (_JSON_KEY,)
    strings: tuple[Quotes, ...] = (JSON_QUOTES,)
    words: tuple[tuple[str, str], ...] = _JSON_WORDS  # each spelling, and what it is in JSON
    value_end: str = ""  # follows every value; strings then need no quotes

    def key_quotes(self, key: str) -> list[Quotes]:
        """Those in which this key can be written."""
        if self.keys[0].start:
            return list(self.keys)
        is_plain = key and self.keys[0].end not in key and key[0] not in "\"'<)}"
        return [self.keys[0 if is_plain else 1]]


@dataclass(frozen=True, kw_only=True)
class Notation:
    """The arguments begin inside their object: whatever opens it belongs to the call's head."""

    top: Syntax
    nested: Syntax = field(default_factory=Syntax)
    sorts_keys: bool = False


_PYTHON = Syntax(
    keys=(_JSON_KEY, Quotes("'", "': ")), strings=(JSON_QUOTES, Quotes("'", "'")), words=_PYTHON_WORDS + _JSON_WORDS
)
_GEMMA = Syntax(
    comma=",",
    keys=(Quotes("", ":"), Quotes(GEMMA_QUOTE, GEMMA_QUOTE + ":")),
    strings=(Quotes(GEMMA_QUOTE, GEMMA_QUOTE),),
    words=_JSON_WORDS + _PYTHON_WORDS[:1],
)
_XML = Syntax(comma="", strings=(), words=_JSON_WORDS + _PYTHON_WORDS)

PYTHONIC = Notation(top=replace(_PYTHON, object_end=")", keys=(Quotes("", "="), _JSON_KEY)), nested=_PYTHON)
GEMMA = Notation(top=_GEMMA, nested=_GEMMA, sorts_keys=True)
QWEN_XML = Notation(
    top=replace(_XML, object_end="</function>", keys=(Quotes("<parameter=", ">\n"),), value_end="\n</parameter>\n")
)
MINIMAX_XML = Notation(
    top=replace(_XML, object_end="</invoke>", keys=(Quotes('<parameter name="', '">'),), value_end="</parameter>\n")
)


@dataclass(frozen=True)
class ValueTypes:
    """What each argument of a tool may be, which alone tells a string without quotes from a number or a word.

    A set holds "string", "number", "integer", "array", "object", JSON's words, and any listed strings in quotes.
    """

    named: dict[str, frozenset[str]] = field(default_factory=dict)
    others: frozenset[str] = frozenset()

    def of(self, key: str) -> frozenset[str]:
        return self.named.get(key, self.others)
