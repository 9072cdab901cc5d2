"""What each format's reader gives, in order: texts, pages, and the files within."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from ferrule.readers.documents.arrangement import Phrase

if TYPE_CHECKING:
    from PIL.Image import Image


class Page(Protocol):
    """It is valid only until the next part is taken."""

    @property
    def size(self) -> tuple[float, float]:
        """As it is shown, in the units of its phrases."""

    @property
    def phrases(self) -> list[Phrase]:
        """Those that the file holds as text."""

    @property
    def is_scanned(self) -> bool:
        """Then it cannot be read without OCR."""

    @property
    def has_pictures(self) -> bool:
        """Large ones, that may hold more text."""

    def picture(self, longest_side: int) -> Image: ...


@dataclass(frozen=True)
class Attachment:
    name: str
    content: bytes
    is_inline: bool = False  # a picture in the text, which is mostly a logo or a photo


Part = str | Page | Attachment
