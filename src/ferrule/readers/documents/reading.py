"""Reads a document of any format, with the files within it."""

from __future__ import annotations

import gzip
import io
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from ferrule.core.errors import brief, first_line, install_hint
from ferrule.readers.documents import kinds, limits
from ferrule.readers.documents.arrangement import Phrase, arranged
from ferrule.readers.documents.content import BREAK, Content, DocumentFile, Unreadable, joined
from ferrule.readers.documents.parts import Attachment, Page, Part
from ferrule.readers.documents.recognition import Recogniser, can_recognise, is_legible, without_specks
from ferrule.readers.encoding import decoded, is_binary

_PICTURE_SIDE = 1400  # pixels, for a report or a model
_MARK = 5  # heights; a longer phrase is a line of writing, and no signature or shape in a photo
_NAMES = {kinds.PDF: "a PDF", kinds.PICTURE: "a picture", kinds.WORD: "a Word file", kinds.MAIL: "an email"}
_ILLEGIBLE = "it may be blurred, handwritten, or in a script that the recogniser lacks"


class _Unknown(Unreadable):
    """As an attachment, such a file is only left out."""


class Reading:
    """`tick` is called for each page and file."""

    def __init__(self, file: DocumentFile, tick: Callable[[], None]) -> None:
        self._file, self._tick = file, tick
        self._attachments, self._pages = count(1), count(1)
        self._warnings: list[str] = []

    def content(self, recogniser: Recogniser, cache: Path | None, most_characters: int, shown_pages: int) -> Content:
        parts, pictures, size = list[Content](), [], 0
        for number, part in self._parts():
            if isinstance(part, str):
                parts.append(Content(part.replace("\r\n", "\n").replace(BREAK, "").strip()))
            else:
                parts.append(arranged(part.phrases + self._recognised(part, number, recogniser, cache), number))
                if number <= shown_pages:
                    pictures.append(_as_jpeg(part))
            if (size := size + len(parts[-1].text)) > most_characters:
                raise Unreadable(f"is longer than {most_characters} characters; split it")
        if not size:
            raise Unreadable(": ".join(["has no text that can be read", *self._warnings[:1]]))
        return replace(joined(parts), warnings=self._warnings, pictures=pictures)

    def pictures(self, numbers: Collection[int]) -> dict[int, bytes]:
        """Of those pages, as JPEG."""
        pages = ((number, part) for number, part in self._parts() if number in numbers)
        return {number: _as_jpeg(page) for number, page in pages if not isinstance(page, str)}

    def _recognised(self, page: Page, number: int, recogniser: Recogniser, cache: Path | None) -> list[Phrase]:
        """What its pictures add to its text."""
        if not (page.is_scanned or page.has_pictures):
            return []
        if not can_recognise():
            if page.is_scanned:
                raise Unreadable(f"is scanned on page {number}; to read that, {install_hint('documents')}")
            self._warnings.append(f"the picture on page {number} is not read; {install_hint('documents')}")
            return []
        new = [each for each in recogniser.phrases(page, cache) if not _is_among(each, page.phrases)]
        if new and not is_legible(new):
            if page.is_scanned and sum(each.right - each.left > _MARK * each.height for each in new) > 1:
                raise Unreadable(f"is not legible on page {number}; {_ILLEGIBLE}")
            return []
        return without_specks(new)

    def _parts(self) -> Iterator[tuple[int, str | Page]]:
        """Each page has its number."""
        source = self._file.source
        if isinstance(source, Path):
            if not stat.S_ISREG((status := source.stat()).st_mode):
                raise Unreadable("is no plain file; give each document's own path")
            limits.check_bytes(status.st_size)
        whole = Attachment(self._file.name, source.read_bytes() if isinstance(source, Path) else source)
        for part in self._within(whole, 0):
            self._tick()
            number = 0 if isinstance(part, str) else next(self._pages)
            limits.check_pages(number)
            yield number, part

    def _within(self, file: Attachment, depth: int) -> Iterator[str | Page]:
        for part in _parts_of(file):
            if not isinstance(part, Attachment):
                yield part
                continue
            if (not part.is_inline and next(self._attachments) > limits.MOST_ATTACHMENTS) or depth >= limits.DEEPEST:
                most = f"{limits.MOST_ATTACHMENTS} attachments, or nests them more than {limits.DEEPEST} deep"
                raise Unreadable(f"has more than {most}")
            if not part.is_inline:
                yield f"Attachment: {part.name}"
            try:
                yield from self._within(part, depth + 1)
            except _Unknown as why:
                self._warnings += [f"the attachment {brief(part.name)} {why}"] * (not part.is_inline)
            except Unreadable as why:
                raise Unreadable(f"has the attachment {brief(part.name)}, which {why}") from None


def _as_jpeg(page: Page) -> bytes:
    page.picture(_PICTURE_SIDE).save(picture := io.BytesIO(), "JPEG", quality=60)
    return picture.getvalue()


def _parts_of(file: Attachment) -> Iterator[Part]:
    content = file.content
    kind = kinds.kind_of(file.name, content[: kinds.HEAD])
    try:
        if content.startswith(b"\x1f\x8b"):
            limits.check_bytes(len(content := gzip.open(io.BytesIO(content)).read(limits.MOST_BYTES + 1)))  # noqa: SIM115
            kind = kinds.kind_of(file.name, content[: kinds.HEAD])
        yield from _by_kind(kind, replace(file, content=content))
    except ImportError:
        what = f"is {_NAMES.get(str(kind), 'a web page')}; to read it, {install_hint('documents')}"
        raise (_Unknown if file.is_inline else Unreadable)(what) from None
    except (Unreadable, MemoryError):
        raise
    except RecursionError:
        raise Unreadable("is nested too deeply") from None
    except Exception as error:  # each library lets through whatever a damaged file causes
        raise Unreadable(f"is damaged, or is not {_NAMES.get(str(kind), 'readable')} ({first_line(error)})") from None


def _by_kind(kind: str | None, file: Attachment) -> Iterator[Part]:
    """Each library is imported only for its own format."""
    if file.is_inline and kind != kinds.PICTURE:
        return
    if kind == kinds.PDF:
        from ferrule.readers.documents.pdf import pdf_parts

        yield from pdf_parts(file.content)
    elif kind == kinds.PICTURE:
        from ferrule.readers.documents.pictures import picture_parts

        yield from picture_parts(file.content, file.is_inline)
    elif kind == kinds.WORD:
        from ferrule.readers.documents.word import word_parts

        yield from word_parts(file.content)
    elif kind == kinds.MAIL:
        from ferrule.readers.documents.mail import mail_parts

        yield from mail_parts(file.content)
    elif kind == kinds.WEB:
        from ferrule.readers.documents.web import web_text

        yield web_text(file.content)
    elif kind:
        raise _Unknown(kinds.UNREAD[kind])
    elif kinds.suffix_of(file.name) in (".xlsx", ".xlsm"):
        from ferrule.readers.cells import workbook_text

        yield workbook_text(file.content)
    else:
        yield _plain_text(file.content)


def _plain_text(content: bytes) -> str:
    with suppress(UnicodeError):
        if not is_binary(text := decoded(content)):
            return text
    raise _Unknown("is in no format or encoding that is read; save it as PDF, .docx or UTF-8 text")


def _is_among(phrase: Phrase, known: list[Phrase]) -> bool:
    """Whether the file has it as text already."""
    boxes = [word.box for each in known for word in each.words]
    middles = [((left + right) / 2, (top + bottom) / 2) for left, top, right, bottom in (w.box for w in phrase.words)]
    inside = sum(any(box[0] <= x <= box[2] and box[1] <= y <= box[3] for box in boxes) for x, y in middles)
    return 2 * inside > len(middles)
