"""Decides which tokens the next step computes. It deals in counts and pages, never in tensors."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from operator import attrgetter, eq, itemgetter
from typing import Generic, NamedTuple, TypeVar

from ferrule.engine.holds import Holds
from ferrule.engine.pages import Pages, PrefixLink, chain_hash, long_root
from ferrule.engine.schedulable import Schedulable, Urgency
from ferrule.engine.side_cache import SideCache
from ferrule.runners.image_rows import mutual_image_cut_at
from ferrule.runners.protocol import Chunk

# Prompts advance by at least this much a step, and by more the more sequences are decoding: otherwise the last
# of a burst would wait for many steps of those that came just before it.
LEAST_PROMPT_ROWS = 16
_PROMPT_ROWS_PER_DECODER = 2
# A prompt with more than this left to compute shares each step with shorter ones that came after it.
LONG_PROMPT_ROWS = 512
_WAITING_LOOKED_AT = 64
_SIBLINGS_LOOKED_AT = 8


class _Hit(NamedTuple):
    """What the prefix cache has for a sequence."""

    pages: list[int]  # that it can start after
    matched: int  # how many KV pages match, with or without what the side caches must add


S = TypeVar("S", bound=Schedulable)


class Scheduler(Generic[S]):
    def __init__(
        self,
        pages: Pages,
        max_running: int,
        prefix_caching: bool = True,
        side_caches: Sequence[SideCache] = (),
        copy_page: Callable[[int, int], None] | None = None,
    ) -> None:
        """With `copy_page(source, target)`, a cached prefix that ends inside a page is used to its last token."""
        self.pages = pages
        self.side_caches = side_caches
        self.holds = Holds(pages)
        self.running: list[S] = []
        self.waiting: list[S] = []
        self.preemptions = 0
        self.max_running = max_running
        self._prefix_caching = prefix_caching
        self._copy_page = copy_page
        self._unwritten: set[int] = set()  # published, and filled by the coming step

    @property
    def next_in_line(self) -> list[S]:
        """The waiting sequences that the next step may admit."""
        return self.waiting[:_WAITING_LOOKED_AT]

    def add(self, sequence: S) -> None:
        insort(self.waiting, sequence, key=_urgency)

    def remove(self, sequence: S) -> None:
        (self.running if sequence.pages else self.waiting).remove(sequence)
        for cache in self.side_caches if sequence.pages else ():
            cache.release(sequence)
        self.pages.release(sequence.pages)
        sequence.pages = []

    def schedule(self, budget: int, most_prompt_rows: int | None = None) -> dict[S, int]:
        """How many pending tokens each sequence computes. The caller must run the step, then add to `computed`.

        The chunks must run in this order, since a sequence may start from a snapshot that an earlier one leaves.
        """
        self._unwritten.clear()
        for cache in self.side_caches:
            for sequence in self.running:
                cache.settle(sequence)
        self._restart_those_grown_long()
        self._make_way_for_priority()
        self._reserve_pages()
        grants: dict[S, int] = {}
        for sequence in self.running:
            if sequence.decoding and sequence.pending:
                self._grant(grants, sequence, sequence.pending)
        least = max(LEAST_PROMPT_ROWS, _PROMPT_ROWS_PER_DECODER * len(grants))
        left = max(budget - sum(grants.values()), min(most_prompt_rows or budget, least))
        prompts = [sequence for sequence in self.running if sequence.pending and not sequence.decoding]
        long = [sequence for sequence in prompts if sequence.pending > LONG_PROMPT_ROWS]
        kept = left // 2 if long else 0
        left -= kept
        for sequence in prompts:
            if left and sequence not in long:
                left = max(0, left - self._grant(grants, sequence, left))
        left = kept + self._admit_waiting(grants, left, long)
        for sequence in long:
            if left:
                left = max(0, left - self._grant(grants, sequence, left))
        return grants

    def _admit_waiting(self, grants: dict[S, int], left: int, long: list[S]) -> int:
        """Long prompts come in one at a time, so that a prefix which they share is computed once."""
        for sequence in filter(attrgetter("has_begun"), self.next_in_line):
            has_place = left and len(self.running) < self.max_running
            if not has_place or (hit := self._hit_if_it_fits(sequence)) is None:
                break
            if sequence.indivisible or len(sequence.tokens) - len(hit.pages) * self.pages.size <= LONG_PROMPT_ROWS:
                self._admit(sequence, hit)
                rows = self._grant(grants, sequence, sequence.pending if sequence.indivisible else left)
                left = max(0, left - rows - sequence.entry_rows)
            elif not long or sequence.urgency[:2] < long[0].urgency[:2]:
                self._admit(sequence, hit)
                long.insert(0, sequence)
        return left

    def hold_prompt(self, sequence: S, ticket: str) -> None:
        hashes = self._hashes(sequence, min(sequence.computed, sequence.prompt_length))
        self.holds.hold(ticket, dict(zip(hashes, sequence.pages, strict=False)))
        for cache in self.side_caches:
            needed = cache.needed_by_prompt(sequence.prompt_length)
            cache.holds.hold_cached(ticket, hashes[needed.start : needed.stop])

    def stretch(self, sequence: S, before: int, own: int) -> bool:
        """Makes room, if it is to spare, for a guess of `own` tokens after `before` guessed ones."""
        missing = self.pages.needed_for(len(sequence.tokens) + before + own) - len(sequence.pages)
        if missing > 0 and missing + len(self.running) > self.pages.available:
            return False
        sequence.pages += [self.pages.take() for _ in range(missing)]
        return all(cache.stretch(sequence, before, own) for cache in self.side_caches)

    def place(self, sequence: S, chunk: Chunk) -> Chunk:
        """Call this once `computed` includes the chunk's known tokens."""
        for cache in self.side_caches:
            chunk = cache.place(sequence, chunk)
        return chunk

    def usable(self, hashes: Sequence[bytes]) -> int:
        """Of a prefix whose KV pages are cached, the most pages after which a sequence can go on."""
        count = len(hashes)
        while (agreed := min((cache.usable(hashes[:count]) for cache in self.side_caches), default=count)) < count:
            count = agreed
        return count

    def forget_prefixes(self) -> None:
        for pages in (self.pages, *(cache.pages for cache in self.side_caches)):
            pages.forget_prefixes()

    def start_over(self) -> None:
        """After a step that failed. Its pages were published, and others may have taken them."""
        for sequence in list(self.running):
            self._preempt(sequence)
        self.forget_prefixes()

    def audit(self) -> None:
        self.pages.audit([*self.holds.held(), *(sequence.pages for sequence in self.running)])
        for cache in self.side_caches:
            cache.audit()
        assert not any(sequence.pages or sequence.computed for sequence in self.waiting), "a waiting sequence has KV"

    def _restart_those_grown_long(self) -> None:
        for sequence in (*self.running, *self.next_in_line):
            if sequence.most_short_tokens and len(sequence.tokens) > sequence.most_short_tokens:
                if sequence.pages:
                    self._preempt(sequence)
                sequence.most_short_tokens, sequence.is_long = None, True
                sequence.hashes = [long_root(sequence.hashes[0])]

    def _make_way_for_priority(self) -> None:
        while self.waiting and self.running and self.waiting[0].urgency[:2] < self.running[-1].urgency[:2]:
            if len(self.running) < self.max_running and self._hit_if_it_fits(self.waiting[0]) is not None:
                return
            self._preempt(self.running[-1])

    def _reserve_pages(self) -> None:
        for sequence in list(self.running):
            while sequence.pages and len(sequence.pages) < self.pages.needed_for(len(sequence.tokens)):
                if self.pages.available:
                    sequence.pages.append(self.pages.take())
                else:
                    self._preempt(self.running[-1])
            for cache in self.side_caches:
                while sequence.pages and not cache.reserve(sequence):
                    self._preempt(self.running[-1])

    def _preempt(self, sequence: S) -> None:
        self.remove(sequence)
        sequence.restart()
        self.add(sequence)
        self.preemptions += 1

    def _hit_if_it_fits(self, sequence: S) -> _Hit | None:
        hashes = self._hashes(sequence, sequence.first_row_needed)
        matched = self.pages.cached_prefix(hashes)
        cached = matched[: self.usable(hashes[: len(matched)])]
        missing = self.pages.needed_for(len(sequence.tokens)) - len(cached)
        if missing + self.pages.idle_among(cached) > self.pages.available:
            return None
        fits = all(cache.fits(sequence, hashes[: len(cached)]) for cache in self.side_caches)
        return _Hit(cached, len(matched)) if fits else None

    def _admit(self, sequence: S, hit: _Hit) -> None:
        cached = hit.pages
        self.pages.share(cached)
        missing = self.pages.needed_for(len(sequence.tokens)) - len(cached)
        sequence.pages = cached + [self.pages.take() for _ in range(missing)]
        sequence.computed, sequence.published = len(cached) * self.pages.size, len(cached)
        for cache in self.side_caches:
            cache.admit(sequence, sequence.hashes[1 : 1 + len(cached)], hit.matched)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = min(sequence.computed, sequence.prompt_length)
        if cached and self._copy_page and not self.side_caches:
            page, count = self._most_alike(sequence)
            if count:
                self._copy_page(page, sequence.pages[len(cached)])
                sequence.computed += count
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=_urgency)

    def _most_alike(self, sequence: S) -> tuple[int, int]:
        """The cached page that starts most like the sequence's next one, and for how many tokens."""
        start, parent = sequence.computed, sequence.hashes[sequence.published]
        end = min(start + self.pages.size, sequence.first_row_needed)
        own = [] if sequence.vectors_within(start, end) else sequence.tokens[start:end]
        written = (each for each in self.pages.cached_after(parent) if each[0] not in self._unwritten)
        matches = [
            (page, len(list(takewhile(bool, map(eq, own, link.tokens)))))
            for page, link in islice(written, _SIBLINGS_LOOKED_AT)
            if link.digest == chain_hash(parent, link.tokens)  # no vector stands in for a token there either
        ]
        return max(matches, key=itemgetter(1), default=(0, 0))

    def _grant(self, grants: dict[S, int], sequence: S, most: int) -> int:
        count = min(sequence.pending, most)
        for cache in self.side_caches:
            count = min(count, cache.most_rows(sequence))
        if cut := mutual_image_cut_at(sequence.images, sequence.computed + count):
            count = (cut.start if cut.start > sequence.computed else cut.end) - sequence.computed
        if count:
            grants[sequence] = count
        # Published before the step runs: each layer stores every row's KV before any row attends,
        # so sequences that arrive together compute their common prefix once.
        for digest in self._hashes(sequence, sequence.computed + count, sequence.published):
            index, size = sequence.published, self.pages.size
            tokens = sequence.tokens[index * size : (index + 1) * size]
            self.pages.publish(
                sequence.pages[index],
                PrefixLink(digest, sequence.hashes[index] if index else None, tokens, sequence.salt),
            )
            for cache in self.side_caches:
                cache.publish(sequence, index, digest)
            self._unwritten.add(sequence.pages[index])
            sequence.published += 1
        return count

    def _hashes(self, sequence: S, tokens: int, first_page: int = 0) -> list[bytes]:
        """Of the full pages within the first `tokens` tokens."""
        size, hashes = self.pages.size, sequence.hashes
        count = tokens // size if self._prefix_caching else 0
        for page in range(len(hashes) - 1, count):
            start, end = page * size, (page + 1) * size
            hashes.append(chain_hash(hashes[-1], sequence.tokens[start:end], sequence.vectors_within(start, end)))
        return hashes[1 + first_page : 1 + count]


def _urgency(sequence: Schedulable) -> Urgency:
    return sequence.urgency
