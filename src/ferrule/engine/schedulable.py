"""What the scheduler knows of a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ferrule.core.request import ImageSpan

# A sampled token and the forced ones behind it; a longer backlog is computed like a prompt.
DECODE_ROWS = 32


class Urgency(NamedTuple):
    """Lower goes first. A sequence can be preempted for one that is ahead of it by more than its arrival."""

    priority: int
    is_surplus: bool
    arrival: int


@dataclass(eq=False, kw_only=True)
class Schedulable:
    """Known tokens, of which the first `computed` have their keys and values in `pages`."""

    tokens: list[int]
    prompt_length: int
    urgency: Urgency
    hashes: list[bytes]  # the root, then one per full page
    salt: str = ""  # it is in the root too
    computed: int = 0
    pages: list[int] = field(default_factory=list)
    published: int = 0  # how many of its pages the prefix cache has been told of
    cached_tokens: int | None = None  # found in the prefix cache on first admission
    has_begun: bool = True  # until then, tokens may yet be added before its first pick
    indivisible: bool = False  # an encoder reads its prompt at once
    entry_rows: int = 0  # what its first step costs beyond its tokens
    most_short_tokens: int | None = None  # with more it becomes long, and none of its KV is of use any more
    is_long: bool = False
    images: Sequence[ImageSpan] = ()

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed

    @property
    def decoding(self) -> bool:
        return self.computed >= self.prompt_length and self.pending <= DECODE_ROWS

    @property
    def first_row_needed(self) -> int:
        """The earliest position whose logits are still wanted. The cache cannot stand in for it."""
        return len(self.tokens) - 1

    def vectors_within(self, start: int, end: int) -> bytes:
        """What stands in for any of these tokens."""
        return b""

    def restart(self) -> None:
        """It has lost its pages."""
        self.computed = 0
