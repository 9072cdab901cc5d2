"""Free-form grammars: GBNF and Lark."""

from __future__ import annotations

import re

from llguidance.gbnf_to_lark import gbnf_to_lark

from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import first_line

_GBNF_RULE = re.compile(r"^\s*[\w-]+\s*::=", re.MULTILINE)
_UNDOABLE_OPTION = re.compile(r"^\s*[?!]?[\w-]+\s*\[[^\]\n]*\b(stop|max_tokens|temperature)\s*=", re.MULTILINE)
_LARK_RULE = re.compile(r"^[a-z_]\w*:", re.MULTILINE)


def is_gbnf(grammar: str) -> bool:
    return bool(_GBNF_RULE.search(grammar))


def as_lark(grammar: str) -> str:
    if not is_gbnf(grammar):
        if option := _UNDOABLE_OPTION.search(grammar):
            raise ConstraintError(f"the Lark option {option[1]}= is not supported")
        return grammar
    try:
        lark = gbnf_to_lark(grammar).removeprefix("%llguidance {}")
    except Exception as error:  # the converter raises plain exceptions
        raise ConstraintError(f"llguidance: the GBNF is wrong: {first_line(error)}") from None
    if _LARK_RULE.findall(lark) == ["start:"] and len(re.findall(r"\bstart\b", lark)) == 1:
        # Without recursion it can be one lexeme, which spares it the lexer's greed: `word "ing"` would never end.
        return lark.replace("start:", "start: WHOLE_ANSWER\nWHOLE_ANSWER:")
    return lark
