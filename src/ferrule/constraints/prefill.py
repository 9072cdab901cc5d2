"""Moves a compiled constraint past the start of an answer that the caller has written."""

from __future__ import annotations

from dataclasses import replace

from ferrule.constraints.backends.guidance import GuidanceMatcher
from ferrule.constraints.closing.planner import advance, make_plan
from ferrule.constraints.compiled import Compiled
from ferrule.constraints.spec import ConstraintError
from ferrule.core.errors import brief
from ferrule.model.pieces import Pieces

_SHOWN_BYTES = 30


def after_prefill(compiled: Compiled, prefill: str, pieces: Pieces) -> Compiled:
    """The constraint on the rest of the answer."""
    matcher = compiled.new_matcher()
    if not isinstance(matcher, GuidanceMatcher):
        raise ConstraintError(f"the {compiled.translation.backend} backend cannot continue an answer")
    tokens = pieces.spell_with_specials(prefill) if compiled.spec.kind == "tags" else pieces.spell(prefill.encode())
    for index, token in enumerate(tokens):
        if not matcher.allows([token]):
            rest = b"".join(pieces.pieces[each] for each in tokens[index:])[:_SHOWN_BYTES]
            raise ConstraintError(f"it departs from the constraint at {brief(rest.decode(errors='ignore'))}")
        matcher.consume(token)
    if compiled.start is None:
        return replace(compiled, new_matcher=matcher.copy)
    start = advance(compiled.start, tokens, pieces)
    if not (shortest := make_plan(start, pieces, matcher.allows)):
        raise ConstraintError("no valid answer begins with it")
    return replace(compiled, new_matcher=matcher.copy, start=start, shortest=shortest)
