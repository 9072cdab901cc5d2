"""The pages of a PDF."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pypdfium2 as pdfium
import regex
from pypdfium2 import raw

from ferrule.readers.documents.arrangement import Phrase
from ferrule.readers.documents.content import Unreadable
from ferrule.readers.documents.limits import check_pages, check_pixels
from ferrule.readers.documents.pdf_text import Sheet

if TYPE_CHECKING:
    from PIL.Image import Image

_LARGE_PICTURE, _SCAN = 0.1, 0.5  # shares of the page
_STAMP = 0.04  # the share of a picture that text may cover, and yet not be that picture's text layer
_OUTLINES = 50  # drawings on a page with no text, for them to be taken for letters
_GARBLED = regex.compile(r"[\p{Cc}\p{Co}\p{Cn}\ufffd]")


def pdf_parts(content: bytes) -> Iterator[PdfPage]:
    try:
        with closing(pdfium.PdfDocument(content)) as document:
            if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise Unreadable("is an XFA form, which only Adobe's programs show; print it to a PDF there")
            check_pages(len(document))
            document.init_forms()
            for page in document:
                with closing(page):
                    yield PdfPage(page)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is an encrypted PDF; save a copy without its password") from None
        raise Unreadable("is a damaged or incomplete PDF; save or download it again") from None


class PdfPage:
    def __init__(self, page: Any) -> None:
        self._page, self._sheet = page, Sheet(page)
        self.size: tuple[float, float] = page.get_size()

    @cached_property
    def phrases(self) -> list[Phrase]:
        """A font that does not say which letters it draws gives nothing of use."""
        phrases = self._sheet.phrases()
        text = "".join(each.text for each in phrases)
        return ([] if 3 * len(_GARBLED.findall(text)) > len(text) else phrases) + self._sheet.entries()

    @cached_property
    def is_scanned(self) -> bool:
        if self.phrases:
            return self._unread_share > _SCAN
        has_letters = self._page.get_textpage().get_text_range().strip()
        return self.has_pictures or bool(has_letters) or raw.FPDFPage_CountObjects(self._page) > _OUTLINES

    @property
    def has_pictures(self) -> bool:
        return self._unread_share > _LARGE_PICTURE

    def picture(self, longest_side: int) -> Image:
        for image in self._images:
            check_pixels(*image.get_px_size())
        picture: Image = self._page.render(longest_side / max(self.size)).to_pil()
        return picture

    @cached_property
    def _images(self) -> list[Any]:
        return list(self._page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))

    @cached_property
    def _unread_share(self) -> float:
        """Of the page: what pictures cover that have next to no text over them."""
        words = np.array([word.box for each in self.phrases for word in each.words]).reshape(-1, 4)
        covered, written = 0.0, 0.0
        for image in self._images:
            box = np.array(self._sheet.edges(_bounds(image)))
            covered += _area(box)
            written += _area(np.hstack([np.maximum(words[:, :2], box[:2]), np.minimum(words[:, 2:], box[2:])]))
        return covered if written < _STAMP * covered else 0


def _bounds(image: Any) -> tuple[float, float, float, float]:
    bounds: tuple[float, float, float, float] = image.get_bounds()
    while image := image.container:  # each form that it is drawn in has coordinates of its own
        bounds = image.get_matrix().on_rect(*bounds)
    return bounds


def _area(boxes: np.ndarray) -> float:
    return float((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1).sum())
