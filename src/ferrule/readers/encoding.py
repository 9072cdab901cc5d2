"""The encoding of a file for which none was stated.

A bare `chardet.detect` cannot serve. It reads "£25.00" or "Núñez" in Windows-1252 as Cyrillic or Polish, and one stray
byte makes it garble all of a UTF-8 file.
"""

from __future__ import annotations

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

WESTERN = "cp1252"
_READ_UNSTATED = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", WESTERN)
_RIVALS = (
    *("gb18030", "big5hkscs", "cp932", "euc_jis_2004", "cp949"),
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "koi8-r", "mac-roman"),
)
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_NEAR_THE_BEST = 0.4  # a few accented words score about the same in many code pages
_BLOCK, _WIDE_SAMPLE, _WORDS_SAMPLED = 1 << 20, 4096, 2000


def detected_encoding(path: Path) -> str | None:
    """Unicode or Windows-1252. None if it looks like another, which is too hard to name for sure."""
    with path.open("rb") as file:
        return _detected(file)


def decoded(content: bytes, stated: str | None = None) -> str:
    """Mail often states an encoding that its text does not have."""
    with suppress(LookupError, UnicodeError):
        if stated:
            return content.decode(WESTERN if stated == "iso-8859-1" else stated)
    return content.decode(_detected(io.BytesIO(content)) or "utf-8").lstrip("\ufeff")


def is_binary(start: str) -> bool:
    return len(_CONTROL.findall(start)) > max(2, len(start) // 32)


def _detected(file: BinaryIO) -> str | None:
    if not (sample := _sample(file)):
        return "utf-8"
    import chardet

    ranked = chardet.detect_all(
        sample, True, include_encodings=_READ_UNSTATED + _RIVALS, no_match_encoding=None, compat_names=False
    )
    likely = (each["encoding"] for each in ranked if each["confidence"] >= _NEAR_THE_BEST * ranked[0]["confidence"])
    return next((encoding for encoding in likely if encoding in _READ_UNSTATED), None)


def _sample(file: BinaryIO) -> bytes:
    """The words beyond ASCII, however late they come: the rest would drown them. Empty if there is nothing to ask."""
    words = list[bytes]()
    if b"\0" in (start := file.read(_WIDE_SAMPLE)):
        return start  # wide characters cannot be split into words as bytes
    file.seek(0)
    while len(words) < _WORDS_SAMPLED and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
        if not block.isascii():
            words += (word for word in re.split(rb'[\s,;"]+', block) if not word.isascii())
    if 2 * sum("\ufffd" in word.decode(errors="replace") for word in words) <= len(words):
        return b""
    return b" ".join(dict.fromkeys(words[:_WORDS_SAMPLED])) + b" "
