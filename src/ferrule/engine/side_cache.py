"""What some layers keep beside the KV pages: the pages of a sliding window, or a recurrent state.

Neither is kept for every token, so a prompt can be taken up only at those page ends where enough was left behind.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ferrule.engine.holds import Holds
from ferrule.engine.pages import Pages
from ferrule.engine.schedulable import Schedulable
from ferrule.runners.protocol import Chunk, PageStore


class SideCache(ABC):
    """Its entries are named by the hashes of the KV pages. The scheduler calls it for running sequences."""

    name: str

    def __init__(self, pages: Pages, store: PageStore) -> None:
        self.store = store
        self.pages = pages
        self.holds = Holds(pages)

    @abstractmethod
    def needed(self, prefix_pages: int) -> range:
        """The pages under whose hashes it must have an entry, for a sequence to go on after that prefix."""

    def needed_by_prompt(self, tokens: int) -> range:
        return self.needed(self._resumed_at(tokens))

    def usable(self, hashes: Sequence[bytes]) -> int:
        """The most pages of this prefix after which a sequence can go on."""
        count = len(hashes)
        for index in reversed(range(count)):
            if index not in self.needed(count):
                break
            if hashes[index] not in self.pages:
                count = index
        return count

    def _found(self, hashes: Sequence[bytes]) -> list[int]:
        return self.pages.cached_prefix(hashes[self.needed(len(hashes)).start :])

    def _resumed_at(self, prompt_tokens: int) -> int:
        return (prompt_tokens - 1) // self.pages.size  # its last token is always computed

    def _partings(self, sequence: Schedulable, cached: int, matched: int, head: int, tail: int) -> list[range]:
        """After how many pages another prompt is likely to part from this one.

        An instruction ends within the first `head` pages that are computed, and a question or a turn begins within the
        prompt's last `tail`. And one prompt has parted from it already, where their KV pages cease to match.
        """
        last = self._resumed_at(sequence.prompt_length)
        return [range(cached, cached + head + 1), range(matched, matched + 1), range(max(0, last - tail), last + 1)]

    @abstractmethod
    def fits(self, sequence: Schedulable, cached: Sequence[bytes]) -> bool: ...

    @abstractmethod
    def admit(self, sequence: Schedulable, cached: Sequence[bytes], matched: int) -> None:
        """`cached` names the prefix that it starts after. The KV pages alone had `matched` pages of it."""

    @abstractmethod
    def settle(self, sequence: Schedulable) -> None:
        """Comes first in each step, and gives up what the last one has made needless."""

    @abstractmethod
    def reserve(self, sequence: Schedulable) -> bool:
        """Makes room for the next step, or returns False if another sequence must give way."""

    @abstractmethod
    def most_rows(self, sequence: Schedulable) -> int:
        """That the next step may compute."""

    @abstractmethod
    def publish(self, sequence: Schedulable, index: int, digest: bytes) -> None:
        """The next step completes this page."""

    @abstractmethod
    def stretch(self, sequence: Schedulable, before: int, own: int) -> bool:
        """Makes room, if it is to spare, for a guess of `own` tokens after `before` guessed ones."""

    @abstractmethod
    def place(self, sequence: Schedulable, chunk: Chunk) -> Chunk:
        """The chunk, with where the runner is to find and leave these layers' state."""

    @abstractmethod
    def release(self, sequence: Schedulable) -> None: ...

    @abstractmethod
    def audit(self) -> None: ...
