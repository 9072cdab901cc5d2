"""Pages that are kept for a hand-over, by no sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule.engine.pages import Pages, PrefixLink


class Holds:
    def __init__(self, pages: Pages) -> None:
        self.tables: dict[str, dict[bytes, int]] = {}
        self._pages = pages

    def hold(self, ticket: str, table: dict[bytes, int]) -> None:
        self._pages.share(table.values())
        self.release(ticket)
        self.tables[ticket] = table

    def hold_cached(self, ticket: str, hashes: Sequence[bytes]) -> int:
        """Returns how many of the pages were here."""
        cached = self._pages.cached_prefix(hashes)
        self.hold(ticket, dict(zip(hashes, cached, strict=False)))
        return len(cached)

    def add(self, ticket: str, prefix: PrefixLink, fill: Callable[[int], None]) -> None:
        if ticket not in self.tables:
            raise LookupError("the hold has ended")
        if cached := self._pages.cached_prefix([prefix.digest]):
            self._pages.share(cached)
            self.tables[ticket][prefix.digest] = cached[0]
            return
        if not self._pages.available:
            raise MemoryError("no KV page is free")
        self.tables[ticket][prefix.digest] = page = self._pages.take()
        fill(page)
        self._pages.publish(page, prefix)

    def page(self, ticket: str, digest: bytes) -> int:
        if digest not in self.tables.get(ticket, ()):
            raise LookupError("the pages are no longer held, or are another prompt's")
        return self.tables[ticket][digest]

    def held(self) -> list[list[int]]:
        return [list(table.values()) for table in self.tables.values()]

    def release(self, ticket: str) -> None:
        self._pages.release(list(self.tables.pop(ticket, {}).values()))
