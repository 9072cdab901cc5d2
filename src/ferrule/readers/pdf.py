"""The text layer of a PDF."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from ferrule.core.errors import StartupError, brief, install_hint
from ferrule.readers.source import LONGEST_ROW, Source

_LONGEST_STAMP = 50  # characters, such as a page number or a scanner's name
_OCR = "add a text layer with an OCR program, such as OCRmyPDF"


def pdf_text(source: Source) -> str:
    """Its pages, with an empty line between them. It stops early only if that is more than a row may hold."""
    texts, scanned, size = list[str](), list[int](), 0
    for number, (text, is_scanned) in enumerate(_pages(source), 1):
        texts += [text] * bool(text)
        scanned += [number] * is_scanned
        size += 0 if is_scanned else len(text)
        if size > LONGEST_ROW:
            break
    if not size:
        raise StartupError(f"{source.name} is a scanned or empty PDF, with no text layer; {_OCR}.")
    if scanned:
        source.notices.append(f"{source.name} has no text layer on {_named(scanned)}, so that is not read; {_OCR}.")
    return "\n\n".join(texts)


def _pages(source: Source) -> Iterator[tuple[str, bool]]:
    try:
        import pypdfium2 as pdfium
    except ImportError:
        raise StartupError(f"{source.name} is a PDF; to read it, {install_hint('pdf')}.") from None
    try:
        with closing(pdfium.PdfDocument(source.path)) as document:
            for page in document:
                with closing(page):
                    # PDFium marks a hyphen at the end of a line, and joins the lines.
                    text = page.get_textpage().get_text_bounded().replace("\x02", "-").replace("\r\n", "\n").strip()
                    yield text, _is_scanned(page, text)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise StartupError(f"{source.name} is an encrypted PDF; save a copy without its password.") from None
        raise StartupError(f"{source.name} is a damaged or incomplete PDF; save or download it again.") from None


def _is_scanned(page: Any, text: str) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE, FPDF_PAGEOBJ_TEXT

    if len(text) > _LONGEST_STAMP:
        return False
    if not text:
        return any(each.type != FPDF_PAGEOBJ_TEXT for each in page.get_objects())
    boxes = (image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(2 * covered > page.get_width() * page.get_height())


def _named(pages: Sequence[int]) -> str:
    return f"page {pages[0]}" if len(pages) == 1 else f"{len(pages)} pages, {brief(list(pages), 200)}"
