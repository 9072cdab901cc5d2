"""Reads the writing in a page's picture, with RapidOCR."""

from __future__ import annotations

import math
import unicodedata
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.readers.documents.arrangement import Phrase, Word, upright
from ferrule.readers.documents.page_cache import remembered
from ferrule.readers.documents.parts import Page

if TYPE_CHECKING:
    from PIL.Image import Image

_LEGIBLE = 0.8  # the least mean certainty of a page's characters
_LEAST_DENSITY = 1.3  # characters for each height of a line's length; print has about 2
_LONGEST_SIDE, _STRIP = 2000, 3  # pixels; a picture over that many times as long as wide, such as a receipt, gets more
_SPECK = 0.5  # the certainty under which a line is left out
_SUREST = 0.9999
_TALL = 1.5  # RapidOCR reads a box of this shape downwards


def can_recognise() -> bool:
    return all(map(find_spec, ("PIL", "rapidocr", "onnxruntime")))


def is_legible(phrases: list[Phrase]) -> bool:
    """Of a script that it lacks, the recogniser surely gives the digits and a few letters, and skips the rest."""
    letters = (letter for each in phrases for letter in each.text.replace(" ", ""))
    characters = sum(2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1 for letter in letters)
    room = sum((each.right - each.left) / each.height - 0.5 for each in phrases)
    return _certainty(phrases) >= _LEGIBLE and characters >= _LEAST_DENSITY * room


def _certainty(phrases: list[Phrase]) -> float:
    weights = [len(each.text) for each in phrases]
    return fmean([each.words[0].certainty for each in phrases], weights) if phrases else 0


def without_specks(phrases: list[Phrase]) -> list[Phrase]:
    return [each for each in phrases if each.words[0].certainty >= _SPECK]


class Recogniser:
    def __init__(self, threads: int) -> None:
        self._threads = threads

    def phrases(self, page: Page, cache: Path | None) -> list[Phrase]:
        stretch = min(max(max(page.size) / min(page.size) / _STRIP, 1), 4)
        picture = page.picture(round(_LONGEST_SIDE * stretch))
        return remembered(cache, picture, page.size, lambda: self._either_way_up(picture, page.size))

    @cached_property
    def _engine(self) -> Any:
        import cv2
        from rapidocr import RapidOCR

        cv2.setNumThreads(0)
        # Its own turning of single lines turns some that were upright, and does not say which.
        settings = {"use_cls": False, "text_score": 0, "return_word_box": True, "max_side_len": 4 * _LONGEST_SIDE}
        params = {f"Global.{name}": value for name, value in settings.items()}
        return RapidOCR(params=params | {"EngineConfig.onnxruntime.intra_op_num_threads": self._threads})

    def _either_way_up(self, picture: Image, size: tuple[float, float]) -> list[Phrase]:
        first = self._read(picture, size, 0)
        is_sideways = bool(first) and abs(math.sin(first[0].angle)) > 0.5
        if not is_sideways and (not first or is_legible(first)):
            return first
        # A lone digit does not show that it lies on its side, so the whole picture is turned.
        turns = 2 if not is_sideways else 1 if is_legible(first) else 3
        second = self._read(picture, size, turns)
        return second if turns == 1 else max(first, second, key=lambda own: (is_legible(own), _certainty(own)))

    def _read(self, picture: Image, size: tuple[float, float], turns: int) -> list[Phrase]:
        """After so many quarter turns to the left. The places are those in the picture as it is."""
        turned = picture.rotate(90 * turns, expand=True)
        found = self._engine(turned)
        if not getattr(found, "txts", None):
            return []

        def shares(points: object) -> np.ndarray:
            centred = (np.array(points, float) / turned.size).clip(0, 1) - 0.5
            return np.asarray(upright(centred, -turns * math.pi / 2) + 0.5)

        corners = shares(found.boxes) * size
        angle, phrases = _angle(corners), []
        for text, score, box, pieces in zip(found.txts, found.scores, corners, found.word_results, strict=True):
            text, words, at = " ".join(text.split()), [], 0
            for piece, _, points in pieces:  # their own scores are those of other characters
                if piece.strip() and (start := text.find(piece.strip(), at)) >= 0:
                    at, own = start + len(piece.strip()), shares(points)
                    words.append(
                        Word(start, at, (*own.min(0).tolist(), *own.max(0).tolist()), min(float(score), _SUREST))
                    )
            (left, right), (top, bottom) = np.sort(upright(box, angle), 0).reshape(2, 2, 2).mean(1).T.tolist()
            if words:
                phrases.append(Phrase(text, words, angle, left, top, right, max(bottom, top + 1e-3)))
        return phrases


def _angle(corners: np.ndarray) -> float:
    """Of the page's writing: the median of its lines', in which long ones count for more."""
    across, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    widths, heights = np.hypot(*across.T), np.hypot(*down.T)
    is_tall = heights >= _TALL * widths
    ahead, lengths = (down, heights) if heights[is_tall].sum() > widths[~is_tall].sum() else (across, widths)
    turns, mean = ahead[:, 0] + 1j * ahead[:, 1], complex(*ahead.sum(0))
    offset = np.quantile(np.angle(turns / mean), 0.5, weights=lengths**2, method="inverted_cdf")
    return math.atan2(mean.imag, mean.real) + float(offset)
