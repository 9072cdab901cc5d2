"""A Word file: its page headers, body, notes and footers, and then its pictures."""

from __future__ import annotations

import html
import io
import re
import zipfile
from collections.abc import Iterator

from docx2python import docx2python
from lxml import etree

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
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_NOTE = re.compile(r"----(?:foot|end)note(\d+)----")
_PLACEHOLDER = re.compile(r"----Image alt text---->[^<]*<|----[^\s<>]*\w\.\w+----")


def word_parts(content: bytes) -> Iterator[str | Attachment]:
    with docx2python(_as_shown(content), html=True, duplicate_merged_cells=False) as document:
        notes = document.footnotes + document.endnotes
        # Sections repeat their headers and footers.
        yield from dict.fromkeys(map(_table_text, document.header))
        yield "\n".join(map(_table_text, document.body + notes))
        yield from dict.fromkeys(map(_table_text, document.footer))
        yield from (Attachment(name, image, is_inline=True) for name, image in document.images.items())


def _as_shown(content: bytes) -> io.BytesIO:
    """docx2python would join hidden text to its neighbours, and needs a prefix that a file without links may lack."""
    archive, shown = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    check_bytes(sum(member.file_size for member in archive.infolist()))
    with zipfile.ZipFile(shown, "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            if name.startswith("word/") and name.endswith(".xml"):
                root = etree.fromstring(part)
                for element in root.xpath(_UNSHOWN):
                    element.getparent().remove(element)
                etree.cleanup_namespaces(root, {"r": _LINKS} | root.nsmap, ["r", *filter(None, root.nsmap)])
                part = etree.tostring(root)
            copy.writestr(name, part)
    return shown


def _table_text(table: list[list[list[str]]]) -> str:
    """Plain paragraphs come as a table of one cell."""
    rows = ("\t".join(("\n" if len(row) == 1 else " ").join(map(_plain, cell)) for cell in row) for row in table)
    return tidied("\n".join(rows))


def _plain(paragraph: str) -> str:
    paragraph = _NOTE.sub(lambda found: raised(found[1]), _PLACEHOLDER.sub("", paragraph))
    paragraph = re.sub("<sup>(.*?)</sup>", lambda found: raised(_untagged(found[1])), paragraph)
    return html.unescape(re.sub(r"^\t*--\t", "• ", _untagged(paragraph)))  # dashes would pass for a sign


def _untagged(text: str) -> str:
    return re.sub("<[^<>]*>", "", text)
