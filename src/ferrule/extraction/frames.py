"""A data frame's column of texts in, and the same kind of frame with typed columns out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from ferrule.core.errors import Refusal, brief
from ferrule.extraction.arrow import cell, record_type
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.task import Task

_OWN = {"ferrule_error": pa.string(), "ferrule_warnings": pa.list_(pa.string())}
_CONFIDENCE, _REVIEW = "ferrule_confidence", "ferrule_review"
_WHOLE_RECORD = "record"  # the column of a schema that has no fields


class Frame:
    """Making one refuses whatever would fail after the work is done."""

    def __init__(self, given: object, column: str, prefix: str, task: Task) -> None:
        self._frame = _eager(pa.table(dict(given)) if isinstance(given, Mapping) else given)
        if column not in self._frame.columns:
            raise Refusal("column", f"should be one of {brief(self._frame.columns, 300)}, but is {brief(column)}")
        self._column, self._prefix, self._type = column, prefix, record_type(task)
        self._fields = self._type if pa.types.is_struct(self._type) else pa.struct({_WHOLE_RECORD: self._type})
        names = [prefix + name for name in (*self._fields.names, *_OWN, _CONFIDENCE, _REVIEW)]
        if taken := [name for name in names if name in self._frame.columns or names.count(name) > 1]:
            raise Refusal("prefix", f"is needed, since the column {brief(taken[0])} would be replaced")

    @property
    def texts(self) -> list[Any]:
        """A missing one is empty."""
        column = self._frame[self._column]
        return ["" if is_null else text for text, is_null in zip(column.to_list(), column.is_null(), strict=True)]

    def having(self, outcomes: Sequence[Outcome], reviews: Sequence[bool] | None, has_details: bool) -> Any:
        rows = [self._row(outcome.plain()) for outcome in outcomes]
        table = pa.Table.from_pylist(rows, pa.schema([*self._fields, *_OWN.items()]))
        if has_details:
            confidences = [each.evidence.confidence if each.evidence else 0.0 for each in outcomes]
            table = table.append_column(_CONFIDENCE, pa.array(confidences, pa.float64()))
        if reviews is not None:
            marks = [is_marked or "ferrule_error" in row for is_marked, row in zip(reviews, rows, strict=True)]
            table = table.append_column(_REVIEW, pa.array(marks, pa.bool_()))
        table = table.rename_columns([self._prefix + name for name in table.column_names])
        backend = self._frame.implementation
        if backend.is_pandas():  # whose own types have no null for an integer, and no dates or lists
            added = _eager(table.to_pandas(types_mapper=backend.to_native_namespace().ArrowDtype))
        else:
            added = nw.from_arrow(table, backend=backend)
        return self._frame.with_columns(*added.iter_columns()).to_native()

    def _row(self, outcome: Outcome) -> dict[str, Any]:
        if outcome.error is not None:
            return {"ferrule_error": cell(outcome.error, pa.string())}
        try:
            value = cell(outcome.value, self._type)
        except ValueError as error:
            return {"ferrule_error": cell(str(error), pa.string())}
        fields = (value or {}) if self._fields is self._type else {_WHOLE_RECORD: value}
        return {**fields, "ferrule_warnings": cell(list(outcome.warnings), _OWN["ferrule_warnings"])}


def rows_of(frame: object) -> list[dict[str, Any]]:
    return _eager(frame).rows(named=True)


def _eager(given: Any) -> nw.DataFrame[Any]:
    try:
        frame: nw.DataFrame[Any] = nw.from_native(
            pa.table(given) if isinstance(given, pa.RecordBatch) else given, eager_only=True
        )
    except TypeError:
        raise Refusal(
            "texts", f"is a {type(given).__name__}; collect it into a frame of pandas, Polars or Arrow"
        ) from None
    except nw.exceptions.DuplicateError as error:
        raise Refusal("texts", f"has two columns of one name: {brief(str(error))}") from None
    return frame
