"""What keeps one API key's cached prefixes and images from another's."""

from __future__ import annotations

from collections import Counter


class Salts:
    """On a server with keys every owner's name has one length, so no `cache_salt` can imitate another owner."""

    def __init__(self) -> None:
        self._resets = Counter[str]()

    def of_images(self, owner: str, given: str | None) -> str:
        return owner + (given or "")

    def of_prefixes(self, owner: str, given: str | None) -> str:
        return f"{owner}{self._resets[owner]}:{given or ''}" if owner else given or ""

    def forget_prefixes(self, owner: str) -> None:
        """Its pages can no longer be found, and give way as any others do."""
        self._resets[owner] += 1
