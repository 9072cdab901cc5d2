"""What the engine needs from a constraint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from ferrule.core.output import Finish
from ferrule.core.types import Mask


class Lookahead(Protocol):
    """Walks the grammar ahead of a cursor, until `retreat`."""

    def expected(self) -> int | None:
        """The likely token, where the next bytes are certain but could be split in more than one way."""

    def allows(self, token: int) -> bool:
        """As the mask would say, for far less work."""

    def advance(self, token: int) -> list[int]:
        """The token and those that it forces."""

    def mask(self) -> Mask: ...

    def retreat(self) -> None: ...


class Cursor(Protocol):
    """One sequence's place in its constraint. It never returns more tokens than the answer has room for."""

    complete: bool  # the answer may end here
    ending: Finish | None  # the answer ends here

    @property
    def mask(self) -> Mask | None:
        """What may come next, without end-of-sequence tokens. None allows anything. Read it outside a lookahead."""

    @property
    def lookahead(self) -> Lookahead | None: ...

    def begin(self) -> list[int]:
        """The tokens that every answer starts with."""

    def advance(self, token: int) -> list[int] | None:
        """What to write for a token from the mask: it and the tokens that it forces, or else a closing.

        None means that no valid answer has this token here. Nothing has changed then, and another may be tried.
        """

    def insist(self) -> list[int]:
        """What to write when the model offers nothing that is valid."""


class PreludeCursor:
    """The base of a cursor that writes something of its own, and then hands over to the answer's."""

    def __init__(self, mask: Mask) -> None:
        self.mask: Mask | None = mask
        self.complete = False
        self.ending: Finish | None = None
        self._answer: Cursor | None = None

    @property
    def lookahead(self) -> Lookahead | None:
        return self._answer.lookahead if self._answer else None

    def _hand_over(self, answer: Cursor) -> list[int]:
        self._answer = answer
        return self._follow(answer.begin()) or []

    def _follow(self, tokens: list[int] | None) -> list[int] | None:
        assert self._answer
        self.mask, self.complete, self.ending = self._answer.mask, self._answer.complete, self._answer.ending
        return tokens


class Constraint(Protocol):
    @property
    def param(self) -> str:
        """The field that it came in."""

    @property
    def seconds_to_start(self) -> float: ...

    def cursor(self, room: int) -> Cursor: ...

    def checker(self) -> Callable[[str], bool]:
        """Tells whether a text is a whole answer, quickly if it extends the one that was asked about last."""
