"""What the engine needs from a constraint."""

from __future__ import annotations

from typing import Protocol

from ferrule.request import Mask


class Cursor(Protocol):
    """One sequence's place in a grammar."""

    @property
    def complete(self) -> bool:
        """The answer may end here."""

    @property
    def ended(self) -> bool:
        """The answer must end here."""

    def begin(self) -> list[int]:
        """The tokens that every answer starts with."""

    def mask(self) -> Mask:
        """The tokens that may come next, never an end-of-sequence token."""

    def advance(self, token: int) -> list[int]:
        """Takes a token from the mask. Returns it, and the tokens that are forced after it."""


class Constraint(Protocol):
    @property
    def param(self) -> str:
        """The field that it came in."""

    def cursor(self) -> Cursor: ...

    def accepts(self, text: str) -> bool: ...
