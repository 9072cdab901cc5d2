"""Finds texts by the rare runs of letters that they share with another, in any script."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


class TextIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # which takes a second

        self._vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4))
        self._vectors = self._vectorizer.fit_transform(texts)

    def cosines(self, query: str) -> np.ndarray:
        return np.asarray((self._vectors @ self._vectorizer.transform([query]).T).toarray()[:, 0])
