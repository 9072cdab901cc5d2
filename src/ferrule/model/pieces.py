"""The bytes of each token. This much of a vocabulary is all that a grammar needs, in any process."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

_EMPTY_VALUE = re.compile(rb" ?(null|\[\])[,}\]\s]*")


@dataclass(eq=False)
class Pieces:
    """`pieces` has an entry for every id that the model can write; one that the tokenizer lacks is empty."""

    pieces: list[bytes]
    special_ids: frozenset[int]
    eos_ids: tuple[int, ...]
    model_size: int

    def spell(self, text: bytes) -> list[int]:
        """Ordinary tokens for exactly these bytes, as far as the vocabulary can write them."""
        tokens, start = [], 0
        while start < len(text):
            ends = range(min(len(text), start + 32), start, -1)
            end = next((end for end in ends if text[start:end] in self.ordinary_ids), None)
            if end is None:
                break
            tokens.append(self.ordinary_ids[text[start:end]])
            start = end
        return tokens

    def spell_with_specials(self, text: str) -> list[int]:
        parts = enumerate(self.special_pattern.split(text))
        return [
            token for i, part in parts for token in ([self.special_texts[part]] if i % 2 else self.spell(part.encode()))
        ]

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        return splitter(self.special_texts)

    @cached_property
    def ordinary_ids(self) -> dict[bytes, int]:
        written = enumerate(self.pieces[: self.model_size])
        return {piece: token for token, piece in written if piece and token not in self.special_ids}

    @cached_property
    def special_texts(self) -> dict[str, int]:
        """The special tokens that a constraint may ask for."""
        usable = (token for token in self.special_ids if token < self.model_size and token not in self.eos_ids)
        return {self.pieces[token].decode(errors="replace"): token for token in usable if self.pieces[token]}

    @cached_property
    def empty_value_ids(self) -> list[int]:
        """The tokens that write JSON's null or empty list."""
        return [token for piece, token in self.ordinary_ids.items() if _EMPTY_VALUE.fullmatch(piece)]

    def token_text(self, token: int) -> str:
        return self.pieces[token].decode(errors="replace")


def splitter(texts: Iterable[str]) -> re.Pattern[str]:
    """Its `split` puts these texts at the odd places."""
    return re.compile(f"({'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})")
