"""How large a document may be."""

from __future__ import annotations

from ferrule.readers.documents.content import Unreadable

MOST_BYTES = 512 << 20  # of a file, unpacked
MOST_CHARACTERS = 10_000_000
MOST_PAGES = 2000
MOST_PIXELS = 210_000_000  # a phone's camera has up to 200 million
MOST_ATTACHMENTS, DEEPEST = 200, 8
MOST_MEMORY = 2 << 30
SECONDS_FOR_A_PAGE = 60


def check_bytes(count: int) -> None:
    if count > MOST_BYTES:
        raise Unreadable(f"holds more than {MOST_BYTES >> 20} MB; split it")


def check_pages(count: int) -> None:
    if count > MOST_PAGES:
        raise Unreadable(f"has more than {MOST_PAGES} pages; split it")


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise Unreadable(f"has a picture of more than {MOST_PIXELS // 10**6} million pixels; scale it down")
