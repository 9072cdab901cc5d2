"""How well confidence tells the right records from the wrong ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.core.types import Json

_BANDS = _STEPS = 10


class Confidences:
    def __init__(self, confidences: Sequence[float], are_right: Sequence[bool]) -> None:
        self._values, self._right = np.array(confidences, float), np.array(are_right, float)
        self._bands = np.digitize(self._values, np.arange(1, _BANDS) / _BANDS)

    def figures(self, weights: np.ndarray) -> tuple[float, float]:
        """AUROC and expected calibration error, with each row counted as often as its weight says."""
        from sklearn.metrics import roc_auc_score

        has_both = 0 < weights @ self._right < weights.sum()
        auroc = roc_auc_score(self._right, self._values, sample_weight=weights) if has_both else math.nan
        gaps = np.bincount(self._bands, weights * (self._values - self._right))
        return float(auroc), float(np.abs(gaps).sum() / weights.sum())

    def kept(self) -> list[Json]:
        """For about each tenth of the rows, the most confident ones: the threshold that keeps them, and how they do."""
        falling = np.sort(self._values)[::-1]
        thresholds = {float(falling[math.ceil(len(falling) * step / _STEPS) - 1]) for step in range(1, _STEPS + 1)}
        return [
            {
                "threshold": threshold,
                "share": float((is_kept := self._values >= threshold).mean()),
                "records_right": float(self._right[is_kept].mean()),
            }
            for threshold in sorted(thresholds)
        ]

    def bands(self) -> list[Json]:
        return [
            {
                "band": [band / _BANDS, (band + 1) / _BANDS],
                "rows": int(is_in.sum()),
                "confidence": float(self._values[is_in].mean()),
                "records_right": float(self._right[is_in].mean()),
            }
            for band in range(_BANDS)
            if (is_in := self._bands == band).any()
        ]
