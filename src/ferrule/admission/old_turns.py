"""Drops a chat's oldest turns until the rest fits the context."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from ferrule.admission.request_input import RequestInput
from ferrule.core.errors import Refusal

_ANSWER_SHARE = 8  # of the context, one part in this many is left for an answer with no `max_tokens`


def without_old_turns(
    request_input: RequestInput, length_of: Callable[[RequestInput], int], context: int
) -> RequestInput:
    """A turn starts at a user's message, so a call keeps its result. System messages and the last turn always stay."""
    messages = request_input.messages or []
    room = context - (request_input.params.max_tokens or max(1, context // _ANSWER_SHARE))
    turns = [0, *[index for index, message in enumerate(messages) if message["role"] == "user"][1:]]

    def starting_at(first: int) -> RequestInput:
        rules = [message for message in messages[:first] if message["role"] in ("system", "developer")]
        return replace(request_input, messages=[*rules, *messages[first:]])

    def fits(first: int) -> bool:
        try:
            return length_of(starting_at(first)) <= room
        except Refusal as refusal:
            if refusal.param != "prompt":  # that is one too long to be tokenized
                raise
            return False

    return starting_at(0 if fits(0) else turns[bisect_left(turns, True, hi=len(turns) - 1, key=fits)])
