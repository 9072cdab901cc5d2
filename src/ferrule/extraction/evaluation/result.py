"""The result of an evaluation. All of it is plain data, and `ferrule eval --json` prints the same."""

from __future__ import annotations

from dataclasses import dataclass, field

from ferrule.core.types import Json
from ferrule.extraction.evaluation.tables import as_text, tables_of


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Shares run from 0 to 1, and one that has nothing to count is None. Printing it gives tables."""

    rows: int
    f1: float | None
    precision: float | None
    recall: float | None
    records_right: float
    absent_but_filled: float | None
    failed: float
    auroc: float | None
    calibration_error: float | None
    calibrated: bool | None  # None without confidences
    intervals: dict[str, list[float] | None] = field(repr=False)  # 95%, of each share above
    fields: dict[str, Json] = field(repr=False)
    confusions: list[Json] = field(repr=False)
    kept: list[Json] = field(repr=False)
    calibration: list[Json] = field(repr=False)
    bound: Json | None = field(repr=False)  # for the precision that was asked for
    speed: Json = field(repr=False)
    wrong: list[Json] = field(repr=False)

    def __str__(self) -> str:
        return as_text(tables_of([vars(self)]))
