"""A PDF page's characters and filled fields, as phrases.

PDFium's own text cannot serve: it follows the order of drawing, and joins a footnote's mark to the number before it.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, c_double, c_int, cast, create_string_buffer
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from pypdfium2 import raw

from ferrule.readers.documents.arrangement import PHRASE_GAP, RIGHT_TO_LEFT, TOUCHING, Phrase, Word, upright
from ferrule.readers.documents.content import Edges, raised

_FINENESS = 1 << 24  # PDFium converts points only to whole pixels
_SHIFT, _OTHER_LINE, _SMALLER = 0.15, 0.6, 0.9  # in heights of the text
_ENTRY_HEIGHT = 14  # points, of a line in a field
_LINE_END_HYPHENS = (0x2, 0xFFFE)  # as PDFium marks them
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_TYPED = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)


class _Letter(NamedTuple):
    text: str
    follows_space: bool
    angle: float
    box: Edges
    left: float  # these three once the page is turned by the angle
    right: float
    baseline: float
    top: float
    height: float


class Sheet:
    """Measures in points from the top left of the page as it is shown."""

    def __init__(self, page: Any) -> None:
        self._page, self._size = page, np.array(page.get_size())
        origin, *ends = (np.array(self._shown(*point)) for point in ((0, 0), (1000, 0), (0, 1000)))
        self._origin, self._axes = origin, (np.array(ends) - origin) / 1000

    def edges(self, bounds: Sequence[float]) -> Edges:
        corners = (self._placed(np.reshape(bounds, (2, 2))) / self._size).clip(0, 1)
        return (*corners.min(0).tolist(), *corners.max(0).tolist())

    def phrases(self) -> list[Phrase]:
        runs, base, left, right = list[list[_Letter]](), None, 0.0, 0.0
        for letter in self._letters():
            height = max(letter.height, base.height if base else 0)
            if (
                base is None
                or max(letter.left - right, left - letter.right) > PHRASE_GAP * height
                or abs(letter.baseline - base.baseline) > _OTHER_LINE * height
                or abs(letter.angle - base.angle) > 0.1
            ):
                runs.append([])
                left, right = letter.left, letter.right
            runs[-1].append(base := letter)
            left, right = min(left, letter.left), max(right, letter.right)
        return [_phrase(run) for run in runs]

    def entries(self) -> list[Phrase]:
        """What was typed or ticked in a form, and text that was added as an annotation."""
        phrases = []
        for index in range(raw.FPDFPage_GetAnnotCount(self._page)):
            note = raw.FPDFPage_GetAnnot(self._page, index)
            is_shown = not raw.FPDFAnnot_GetFlags(note) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
            text = " ".join(self._entered(note).split()) if is_shown else ""
            if text and raw.FPDFAnnot_GetRect(note, rect := raw.FS_RECTF()):
                box = self.edges((rect.left, rect.bottom, rect.right, rect.top))
                left, top, right, bottom = np.array(box) * np.tile(self._size, 2)
                bottom = bottom if bottom - top < 2 * _ENTRY_HEIGHT else top + _ENTRY_HEIGHT
                phrases.append(Phrase(text, [Word(0, len(text), box)], 0, left, top, right, max(bottom, top + 1)))
            raw.FPDFPage_CloseAnnot(note)
        return phrases

    def _entered(self, note: Any) -> str:
        if raw.FPDFAnnot_GetSubtype(note) == raw.FPDF_ANNOT_FREETEXT:
            return _string(raw.FPDFAnnot_GetStringValue, note, b"Contents")
        if not (form := self._page.formenv):
            return ""
        if (kind := raw.FPDFAnnot_GetFormFieldType(form, note)) in _TICKED:
            return "☒" if raw.FPDFAnnot_IsChecked(form, note) else "☐"
        is_secret = raw.FPDFAnnot_GetFormFieldFlags(form, note) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
        if kind not in _TYPED or is_secret:
            return ""
        options = range(raw.FPDFAnnot_GetOptionCount(form, note))
        chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, note, at)]
        labels = (_string(raw.FPDFAnnot_GetOptionLabel, form, note, at) for at in chosen)
        return ", ".join(labels) or _string(raw.FPDFAnnot_GetFormFieldValue, form, note)

    def _letters(self) -> Iterator[_Letter]:
        texts, measures = _measured(self._page.get_textpage())
        starts, ends, origins = (self._placed(measures[:, at : at + 2]) for at in (0, 2, 4))
        ahead = measures[:, 6:] @ self._axes
        angles = np.arctan2(ahead[:, 1], ahead[:, 0])
        centres, sizes = upright((starts + ends) / 2, angles), abs(ends - starts)
        widths, heights = np.where((abs(ahead[:, 0]) >= abs(ahead[:, 1]))[:, None], sizes, sizes[:, ::-1]).T
        boxes = np.hstack([np.minimum(starts, ends) / self._size, np.maximum(starts, ends) / self._size]).clip(0, 1)
        places = centres[:, 0] - widths / 2, centres[:, 0] + widths / 2, upright(origins, angles)[:, 1]
        columns = (angles, boxes, *places, centres[:, 1] - heights / 2, heights.clip(0.1))
        is_on_page = np.minimum(1 - boxes[:, :2], boxes[:, 2:]).min(1) > 0
        rows = zip(texts, is_on_page, *(column.tolist() for column in columns), strict=True)
        return (_Letter(*text, *rest) for text, is_shown, *rest in rows if is_shown)

    def _placed(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points @ self._axes + self._origin)

    def _shown(self, x: float, y: float) -> np.ndarray:
        raw.FPDF_PageToDevice(self._page, 0, 0, _FINENESS, _FINENESS, 0, x, y, across := c_int(), down := c_int())
        return np.asarray(np.array([across.value, down.value]) / _FINENESS * self._size)


def _measured(page: Any) -> tuple[list[tuple[str, bool]], np.ndarray]:
    """Each letter, and whether a space is before it; and two of its corners, its origin and its direction."""
    box, matrix, x, y, handle = raw.FS_RECTF(), raw.FS_MATRIX(), c_double(), c_double(), page.raw
    texts, measures, follows_space = [], [], False
    for index in range(page.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        text = "-" if code in _LINE_END_HYPHENS else _LIGATURES.get(code) or chr(min(code, 0x10FFFF))
        if not text.isspace():
            raw.FPDFText_GetLooseCharBox(handle, index, box)
            raw.FPDFText_GetCharOrigin(handle, index, x, y)
            raw.FPDFText_GetMatrix(handle, index, matrix)
            texts.append((text, follows_space))
            measures.append((box.left, box.top, box.right, box.bottom, x.value, y.value, matrix.a, matrix.b))
        follows_space = text.isspace()
    return texts, np.nan_to_num(np.array(measures)).reshape(-1, 8)


def _phrase(run: list[_Letter]) -> Phrase:
    text, words = "", []
    for letters, is_raised, is_apart in _words(run):
        if all(RIGHT_TO_LEFT.match(each.text) for each in letters) and letters[0].left < letters[-1].left:
            letters.reverse()  # PDFium gives some Arabic words as they are drawn
        # PDFium gives a character beyond 16 bits as its two halves.
        own = "".join(each.text for each in letters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        own = raised(own) if is_raised else own
        text += " " * (bool(text) and (is_apart or own[0] == " ") and text[-1] != " ")
        lefts, tops, rights, bottoms = zip(*(each.box for each in letters), strict=True)
        words.append(Word(len(text), len(text) + len(own.strip()), (min(lefts), min(tops), max(rights), max(bottoms))))
        text += own.lstrip()
    usual = sorted(run, key=lambda each: each.height)[len(run) // 2]
    left, right = min(each.left for each in run), max(each.right for each in run)
    return Phrase(text.rstrip(), words, usual.angle, left, usual.top, right, usual.top + usual.height)


def _words(run: list[_Letter]) -> Iterator[tuple[list[_Letter], bool, bool]]:
    """With whether each is raised, and whether it stands apart from the last."""
    keys, base, last, count = [], run[0], run[0], 0
    for letter in run:
        is_shifted = abs(letter.baseline - last.baseline) > _SHIFT * max(letter.height, last.height)
        # PDFium also puts a space where only the font or the baseline changes.
        is_spaced = letter.follows_space and abs(letter.left - last.right) > TOUCHING * min(letter.height, last.height)
        count += is_spaced or ((is_shifted or letter.follows_space) and letter.text.isdigit() and last.text.isdigit())
        is_raised = base.baseline - letter.baseline > _SHIFT * base.height and letter.height < _SMALLER * base.height
        keys.append((count, is_raised))
        base, last = base if is_raised else letter, letter
    before = -1
    for (count, is_raised), own in groupby(zip(keys, run, strict=True), lambda pair: pair[0]):
        yield [letter for _, letter in own], is_raised, count != before
        before = count


def _string(read: Callable[..., int], *arguments: object) -> str:
    buffer = create_string_buffer(size := read(*arguments, None, 0))
    read(*arguments, cast(buffer, POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw[:-2].decode("utf-16-le", "replace")
