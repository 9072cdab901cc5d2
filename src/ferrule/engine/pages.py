"""The only owner of KV pages, and the prefix cache over them."""

from __future__ import annotations

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


class PrefixLink(NamedTuple):
    """What a full page holds."""

    digest: bytes
    parent: bytes | None  # of the page before it
    tokens: Sequence[int]
    salt: str = ""


class Watcher:
    """Hears what enters and leaves the prefix cache."""

    def stored(self, prefix: PrefixLink) -> None: ...

    def removed(self, digests: Sequence[bytes]) -> None: ...


def root_hash(salt: str, adapter: bytes = b"", source: bytes = b"") -> bytes:
    return _tagged(salt=salt.encode(errors="surrogatepass"), adapter=adapter, source=source)


def long_root(root: bytes) -> bytes:
    """For a sequence past `Abilities.long_after`, whose keys differ from those of a shorter one with the same start."""
    return _tagged(long=root)


def chain_hash(parent: bytes, tokens: Sequence[int], vectors: bytes = b"") -> bytes:
    """Names a full page by everything that its keys and values depend on."""
    return _tagged(parent=parent, tokens=array("i", tokens).tobytes(), vectors=vectors)


def prompt_hashes(root: bytes, tokens: Sequence[int], page_size: int, long_after: int | None = None) -> Iterator[bytes]:
    if long_after and len(tokens) > long_after:
        root = long_root(root)
    for end in range(page_size, len(tokens) + 1, page_size):
        yield (root := chain_hash(root, tokens[end - page_size : end]))


def _tagged(**parts: bytes) -> bytes:
    return hashlib.sha256(
        b"".join(b"%s:%d:%s" % (tag.encode(), len(part), part) for tag, part in parts.items())
    ).digest()


class Pages:
    """Every page is in exactly one state:

        fresh --> held <--> free      (touched, but holds nothing of use)
                   ^|
                   |v
                  idle                (a cached prefix that nobody holds; oldest evicted first)

    Fresh pages cost no memory yet, so they are taken only after free ones, and only while fewer than
    `idle_limit` pages are idle.
    """

    def __init__(self, count: int, size: int, idle_limit: int) -> None:
        self.count = count
        self.size = size
        self.watcher = Watcher()
        self._idle_limit = idle_limit
        self._first_fresh = 0
        self._free: list[int] = []
        self._idle: dict[int, None] = {}
        self._holders: dict[int, int] = {}
        self._page_of: dict[bytes, int] = {}
        self._hash_of: dict[int, bytes] = {}
        self._parent_of: dict[int, bytes] = {}
        self._children: dict[bytes, dict[int, PrefixLink]] = {}

    @property
    def held(self) -> int:
        return len(self._holders)

    @property
    def touched(self) -> int:
        return self._first_fresh

    @property
    def available(self) -> int:
        return self.count - self.held

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._page_of

    def needed_for(self, tokens: int) -> int:
        return -(-tokens // self.size)

    def take(self) -> int:
        if self._free:
            page = self._free.pop()
        elif self._idle and (len(self._idle) >= self._idle_limit or self._first_fresh == self.count):
            page = self._next_to_evict()
            del self._idle[page]
            self._forget(page)
        elif self._first_fresh < self.count:
            page = self._first_fresh
            self._first_fresh += 1
        else:
            raise RuntimeError("no KV page is available")
        self._holders[page] = 1
        return page

    def cached_prefix(self, hashes: Iterable[bytes]) -> list[int]:
        found = []
        for digest in hashes:
            if (page := self._page_of.get(digest)) is None:
                break
            found.append(page)
        return found

    def cached_after(self, parent: bytes) -> Iterator[tuple[int, PrefixLink]]:
        """The pages that go on from this one, the newest first."""
        return reversed(self._children.get(parent, {}).items())

    def idle_among(self, pages: Iterable[int]) -> int:
        return sum(page in self._idle for page in pages)

    def share(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._idle.pop(page, None)
            self._holders[page] = self._holders.get(page, 0) + 1

    def publish(self, page: int, prefix: PrefixLink) -> None:
        if prefix.digest not in self._page_of:
            self._page_of[prefix.digest] = page
            self._hash_of[page] = prefix.digest
            if prefix.parent:
                self._parent_of[page] = prefix.parent
                self._children.setdefault(prefix.parent, {})[page] = prefix
            self.watcher.stored(prefix)

    def release(self, pages: Sequence[int], forget: bool = False) -> None:
        """With `forget`, a page that nobody else holds leaves the prefix cache too."""
        for page in reversed(pages):  # a prefix's tail is of no use without its head, so it goes first
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            del self._holders[page]
            if forget and page in self._hash_of:
                self._forget(page)
            if page in self._hash_of:
                self._idle[page] = None
            else:
                self._free.append(page)

    def forget_prefixes(self) -> None:
        if self._page_of:
            self.watcher.removed(list(self._page_of))
        self._free += self._idle
        self._idle.clear()
        self._page_of.clear()
        self._hash_of.clear()
        self._parent_of.clear()
        self._children.clear()

    def audit(self, tables: Iterable[Sequence[int]]) -> None:
        """Checks the books against the page tables of all live sequences."""
        touched = sorted([*self._free, *self._idle, *self._holders])
        assert touched == list(range(self._first_fresh)), "a page is lost, or in two states"
        assert Counter(page for table in tables for page in table) == self._holders, "a reference count is wrong"
        assert {page: digest for digest, page in self._page_of.items()} == self._hash_of, "the indexes disagree"
        children = {page: parent for parent, pages in self._children.items() for page in pages}
        assert children == self._parent_of and children.keys() <= self._hash_of.keys(), "a child is not cached"
        assert self._idle.keys() <= self._hash_of.keys(), "an idle page has no hash"
        assert self._hash_of.keys().isdisjoint(self._free), "a free page is still cached"

    def _next_to_evict(self) -> int:
        return next(iter(self._idle))

    def _forget(self, page: int) -> None:
        digest = self._hash_of.pop(page)
        del self._page_of[digest]
        if parent := self._parent_of.pop(page, None):
            del self._children[parent][page]
            if not self._children[parent]:
                del self._children[parent]
        self.watcher.removed([digest])
