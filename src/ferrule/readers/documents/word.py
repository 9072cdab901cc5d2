"""A Word file: its page headers, body, notes and footers, and then its pictures."""

from __future__ import annotations

import html
import io
import re
import zipfile
from collections.abc import Iterator

from docx2python import docx2python

from ferrule.readers.documents.content import raised, tidied
from ferrule.readers.documents.limits import check_bytes
from ferrule.readers.documents.parts import Attachment

# Hidden text, the old place of text that was moved, and the second copy of a text box.
_UNSHOWN = "|".join(
    f"//*[local-name()='{name}']{condition}"
    for name, condition in (
        ("r", "[*/*[local-name()='vanish'][not(@*='0' or @*='false')]]"),
        ("moveFrom", ""),
        ("Fallback", ""),
    )
)
_NOTE = re.compile(r"----(?:foot|end)note(\d+)----")
_PLACEHOLDER = re.compile(r"----Image alt text---->[^<]*<|----[^\s<>]*\w\.\w+----")


def word_parts(content: bytes) -> Iterator[str | Attachment]:
    check_bytes(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    with docx2python(io.BytesIO(content), html=True, duplicate_merged_cells=False) as document:
        for file in document.docx_reader.content_files():
            for element in file.root_element.xpath(_UNSHOWN):
                element.getparent().remove(element)
        notes = document.footnotes + document.endnotes
        # Sections repeat their headers and footers.
        yield from dict.fromkeys(map(_table_text, document.header))
        yield "\n".join(map(_table_text, document.body + notes))
        yield from dict.fromkeys(map(_table_text, document.footer))
        yield from (Attachment(name, image, is_inline=True) for name, image in document.images.items())


def _table_text(table: list[list[list[str]]]) -> str:
    """Plain paragraphs come as a table of one cell."""
    rows = ("\t".join(("\n" if len(row) == 1 else " ").join(map(_plain, cell)) for cell in row) for row in table)
    return tidied("\n".join(rows))


def _plain(paragraph: str) -> str:
    paragraph = _NOTE.sub(lambda found: raised(found[1]), _PLACEHOLDER.sub("", paragraph))
    paragraph = re.sub("<sup>(.*?)</sup>", lambda found: raised(_untagged(found[1])), paragraph)
    return html.unescape(_untagged(paragraph))


def _untagged(text: str) -> str:
    return re.sub("<[^<>]*>", "", text)
