"""Decides which tokens the next step computes. It deals in counts and pages, never in tensors."""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from ferrule.engine.holds import Holds
from ferrule.engine.pages import Pages, PrefixLink, chain_hash

# A sampled token and the forced ones behind it; a longer backlog is computed like a prompt.
DECODE_ROWS = 32
# Prompts advance by at least this much a step, and by more the more sequences are decoding: otherwise the last
# of a burst would wait for many steps of those that came just before it.
LEAST_PROMPT_ROWS = 16
_PROMPT_ROWS_PER_DECODER = 2
# A prompt with more than this left to compute shares each step with shorter ones that came after it.
LONG_PROMPT_ROWS = 512
_WAITING_LOOKED_AT = 64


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


S = TypeVar("S", bound=Schedulable)


class Scheduler(Generic[S]):
    def __init__(self, pages: Pages, max_running: int, prefix_caching: bool = True) -> None:
        self.pages = pages
        self.holds = Holds(pages)
        self.running: list[S] = []
        self.waiting: list[S] = []
        self.preemptions = 0
        self.max_running = max_running
        self._prefix_caching = prefix_caching

    @property
    def next_in_line(self) -> list[S]:
        """The waiting sequences that the next step may admit."""
        return self.waiting[:_WAITING_LOOKED_AT]

    def add(self, sequence: S) -> None:
        insort(self.waiting, sequence, key=_urgency)

    def remove(self, sequence: S) -> None:
        (self.running if sequence.pages else self.waiting).remove(sequence)
        self.pages.release(sequence.pages)
        sequence.pages = []

    def schedule(self, budget: int, most_prompt_rows: int | None = None) -> dict[S, int]:
        """How many pending tokens each sequence computes. The caller must run the step, then add to `computed`."""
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
                left -= self._grant(grants, sequence, left)
        left = kept + self._admit_waiting(grants, left, long)
        for sequence in long:
            if left:
                left -= self._grant(grants, sequence, left)
        return grants

    def _admit_waiting(self, grants: dict[S, int], left: int, long: list[S]) -> int:
        """Long prompts come in one at a time, so that a prefix which they share is computed once."""
        for sequence in filter(attrgetter("has_begun"), self.next_in_line):
            has_place = left and len(self.running) < self.max_running
            if not has_place or (cached := self._cached_if_it_fits(sequence)) is None:
                break
            if sequence.indivisible or len(sequence.tokens) - len(cached) * self.pages.size <= LONG_PROMPT_ROWS:
                self._admit(sequence, cached)
                rows = self._grant(grants, sequence, sequence.pending if sequence.indivisible else left)
                left = max(0, left - rows - sequence.entry_rows)
            elif not long or sequence.urgency[:2] < long[0].urgency[:2]:
                self._admit(sequence, cached)
                long.insert(0, sequence)
        return left

    def hold_prompt(self, sequence: S, ticket: str) -> None:
        hashes = self._hashes(sequence, min(sequence.computed, sequence.prompt_length))
        self.holds.hold(ticket, dict(zip(hashes, sequence.pages, strict=False)))

    def stretch(self, sequence: S, extra_tokens: int) -> bool:
        """Gives a running sequence pages beyond its known tokens, if they are to spare."""
        missing = self.pages.needed_for(len(sequence.tokens) + extra_tokens) - len(sequence.pages)
        if missing > 0 and missing + len(self.running) > self.pages.available:
            return False
        sequence.pages += [self.pages.take() for _ in range(missing)]
        return True

    def audit(self) -> None:
        held = [list(table.values()) for table in self.holds.tables.values()]
        self.pages.audit([*held, *(sequence.pages for sequence in self.running)])
        assert not any(sequence.pages or sequence.computed for sequence in self.waiting), "a waiting sequence has KV"

    def _make_way_for_priority(self) -> None:
        while self.waiting and self.running and self.waiting[0].urgency[:2] < self.running[-1].urgency[:2]:
            if len(self.running) < self.max_running and self._cached_if_it_fits(self.waiting[0]) is not None:
                return
            self._preempt_least_urgent()

    def _reserve_pages(self) -> None:
        for sequence in list(self.running):
            while sequence.pages and len(sequence.pages) < self.pages.needed_for(len(sequence.tokens)):
                if self.pages.available:
                    sequence.pages.append(self.pages.take())
                else:
                    self._preempt_least_urgent()

    def _preempt_least_urgent(self) -> None:
        sequence = self.running[-1]
        self.remove(sequence)
        sequence.computed = 0
        self.add(sequence)
        self.preemptions += 1

    def _cached_if_it_fits(self, sequence: S) -> list[int] | None:
        cached = self.pages.cached_prefix(self._hashes(sequence, sequence.first_row_needed))
        missing = self.pages.needed_for(len(sequence.tokens)) - len(cached)
        return cached if missing + self.pages.idle_among(cached) <= self.pages.available else None

    def _admit(self, sequence: S, cached: list[int]) -> None:
        self.pages.share(cached)
        missing = self.pages.needed_for(len(sequence.tokens)) - len(cached)
        sequence.pages = cached + [self.pages.take() for _ in range(missing)]
        sequence.computed, sequence.published = len(cached) * self.pages.size, len(cached)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = min(sequence.computed, sequence.prompt_length)
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=_urgency)

    def _grant(self, grants: dict[S, int], sequence: S, most: int) -> int:
        grants[sequence] = count = min(sequence.pending, most)
        # Published before the step runs: each layer stores every row's KV before any row attends,
        # so sequences that arrive together compute their common prefix once.
        for digest in self._hashes(sequence, sequence.computed + count, sequence.published):
            index, size = sequence.published, self.pages.size
            tokens = sequence.tokens[index * size : (index + 1) * size]
            self.pages.publish(
                sequence.pages[index],
                PrefixLink(digest, sequence.hashes[index] if index else None, tokens, sequence.salt),
            )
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
