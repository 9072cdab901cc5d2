"""A model's tokenizer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Encoding, Tokenizer, normalizers

from ferrule.core.errors import StartupError, first_line
from ferrule.core.types import Mask
from ferrule.model.checkpoint import damaged
from ferrule.model.formats.notations import GEMMA_QUOTE
from ferrule.model.pieces import Pieces, splitter

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_SHORT_BYTES = 128
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary(Pieces):
    has_text = True
    spaces_first_word = False

    def __init__(
        self, tokenizer: Path | Tokenizer, model_size: int, ends: Iterable[object], listed: Sequence[AddedToken] = ()
    ) -> None:
        """`ends` holds the ids or texts of the tokens that end an answer. `listed` are added where they are new."""
        self._tokenizer = tokenizer = _read(tokenizer) if isinstance(tokenizer, Path) else tokenizer
        known = set(map(repr, tokenizer.get_added_tokens_decoder().values()))
        tokenizer.add_tokens([token for token in listed if repr(token) not in known])
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.model_size = model_size
        ids = tokenizer.get_vocab()
        ends = [ids.get(end) if isinstance(end, str) else end for end in ends]
        self.eos_ids = tuple(dict.fromkeys(end for end in ends if isinstance(end, int) and 0 <= end < model_size))
        self.size = max(ids.values()) + 1

        # The same model without added tokens or a leading space, to continue a text in mid-flow.
        self._plain = Tokenizer(tokenizer.model)
        decoder = json.dumps(json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else None)
        if '"ByteLevel"' in decoder:
            self._plain.pre_tokenizer = tokenizer.pre_tokenizer
            to_bytes = _byte_level_piece
        elif '"ByteFallback"' in decoder or '"Metaspace"' in decoder:
            self._plain.normalizer = normalizers.Replace(" ", SPACE)
            to_bytes, self.spaces_first_word = _sentencepiece_piece, True
        elif not self.eos_ids:  # such a model writes nothing
            to_bytes = _word_piece
        else:
            raise StartupError("The tokenizer has neither a ByteLevel nor a SentencePiece decoder; use another model.")

        added = tokenizer.get_added_tokens_decoder()
        self.pieces = [b""] * max(self.size, model_size)
        for text, token in ids.items():
            self.pieces[token] = text.encode() if token in added else to_bytes(text)
        # A grammar must read Gemma's quote as text, since it shares a lexeme with its string.
        specials = (token for token, entry in added.items() if entry.special and entry.content != GEMMA_QUOTE)
        self.special_ids = frozenset(specials) | set(self.eos_ids)
        self._added = {entry.content: token for token, entry in added.items() if token not in self.special_ids}
        self._added_pattern = splitter(self._added)
        self.not_eos = ~self.mask_of(self.eos_ids)
        self._spell_short = lru_cache(4096)(self._spell)  # a grammar forces the same few texts again and again

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        # Unlike `encode`, this gives up the GIL.
        ids: list[int] = self._tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids
        return ids

    def encode_marked(self, texts: Sequence[str], add_special_tokens: bool) -> Encoding:
        """One text or a pair, with each token's type and the text that it came from."""
        return self.encode_all_marked([texts], add_special_tokens)[0]

    def encode_all_marked(self, batch: Iterable[Sequence[str]], add_special_tokens: bool) -> list[Encoding]:
        wholes = [texts[0] if len(texts) == 1 else tuple(texts) for texts in batch]
        encodings: list[Encoding] = self._tokenizer.encode_batch(wholes, add_special_tokens=add_special_tokens)
        return encodings

    def encode_pieces(self, pieces: Sequence[str]) -> Encoding:
        """One text, of which no token spans two pieces. Offsets count from the start of a token's piece."""
        return self._tokenizer.encode_batch([pieces], is_pretokenized=True)[0]

    def decode(self, tokens: Iterable[int], skip_special_tokens: bool = False) -> str:
        text: str = self._tokenizer.decode_batch([list(tokens)], skip_special_tokens=skip_special_tokens)[0]
        return text

    def token_name(self, token: int) -> str | None:
        name: str | None = self._tokenizer.id_to_token(token)
        return name

    def spell(self, text: bytes) -> list[int]:
        """As the tokenizer would, where that gives ordinary tokens for exactly these bytes."""
        return list(self._spell_short(text)) if len(text) <= _SHORT_BYTES else self._spell(text)

    def _spell(self, text: bytes) -> list[int]:
        tokens: list[int] = []
        for index, part in enumerate(self._added_pattern.split(text.decode(errors="ignore"))):
            tokens += [self._added[part]] if index % 2 else self._plain.encode(part).ids
        if self.special_ids.isdisjoint(tokens) and b"".join(self.pieces[token] for token in tokens) == text:
            return tokens
        return super().spell(text)

    def mask_of(self, tokens: Iterable[int]) -> Mask:
        bits = np.zeros(-(-self.model_size // 32) * 32, np.bool_)
        bits[[token for token in tokens if token < self.model_size]] = True
        return np.packbits(bits, bitorder="little").view(np.uint32)


class BareVocabulary(Vocabulary):
    """For a model without tokenizer files, which takes and gives only ids."""

    has_text = False

    def __init__(self, model_size: int, ends: Iterable[object]) -> None:
        eos_ids = tuple(dict.fromkeys(end for end in ends if isinstance(end, int) and 0 <= end < model_size))
        Pieces.__init__(self, [b""] * model_size, frozenset(eos_ids), eos_ids, model_size)
        self.size = model_size

    def decode(self, tokens: Iterable[int], skip_special_tokens: bool = False) -> str:
        return ""


def _read(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the library has no narrower type
        raise damaged(path, first_line(error)) from error


def _word_piece(text: str) -> bytes:
    return (text[2:] if text.startswith("##") else f" {text}").encode()


def _byte_level_table() -> dict[int, int]:
    """Byte-level BPE writes each unprintable byte as a letter from U+0100 on."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return {0x100 + index: byte for index, byte in enumerate(unprintable)}


_BYTE_LEVEL = _byte_level_table()


def _byte_level_piece(text: str) -> bytes:
    try:
        return text.translate(_BYTE_LEVEL).encode("latin-1")
    except UnicodeEncodeError:
        return text.encode()


def _sentencepiece_piece(text: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(text)
    return bytes.fromhex(byte[1]) if byte else text.replace(SPACE, " ").encode()
