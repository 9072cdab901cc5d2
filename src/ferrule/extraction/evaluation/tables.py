"""Evaluations as tables of text, for a terminal or a page. They are read in their JSON form."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import Bound

SETUP_NAMES = ("A", "B")
_NOTHING, _LINE = "-", 100
_OVERALL = {
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "records_right": "Records right",
    "absent_but_filled": "Absent but filled",
    "failed": "Failed rows",
    "auroc": "AUROC of confidence",
    "calibration_error": "Calibration error",
}
_SPEED = {
    "rows_per_second": "Rows a second",
    "prompt_tokens_per_row": "Prompt tokens a row",
    "completion_tokens_per_row": "Answer tokens a row",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers


def tables_of(results: Sequence[Json], difference: Json | None = None) -> list[Table]:
    """Of one evaluation, or of two with their difference."""
    prefixes = [f"{name}: " for name in SETUP_NAMES] if difference else [""]
    tables = [_overall(results, difference), *([_field_gains(results, difference)] if difference else [])]
    for alike in zip(*map(_own_tables, results, prefixes), strict=True):
        tables += alike
    return [table for table in tables if table.rows]


def as_text(tables: Sequence[Table]) -> str:
    return "\n\n".join(f"{table.title}\n{_laid_out(table)}" for table in tables)


def _overall(results: Sequence[Json], difference: Json | None) -> Table:
    rows = [
        [title, *(_ranged(each, name) for each in results), *([_ranged(difference, name, "+")] if difference else [])]
        for name, title in _OVERALL.items()
    ]
    for name, title in _SPEED.items():
        rows.append([title, *(_number(each["speed"][name], ".2f" if "second" in name else ".0f") for each in results)])
    header = ["", *SETUP_NAMES, "B - A"] if difference else ["", "Score"]
    rows = [row + [""] * (len(header) - len(row)) for row in rows if set(row[1:]) != {_NOTHING}]
    if difference:
        rows.append(["Rows that it alone got right", str(difference["rows_lost"]), str(difference["rows_won"]), ""])
    return Table(f"{results[0]['rows']} rows, with 95% intervals", header, rows)


def _field_gains(results: Sequence[Json], difference: Json) -> Table:
    rows = [
        [name, *(_number(each["fields"][name]["f1"]) for each in results), _ranged(gain, "f1", "+")]
        for name, gain in difference["fields"].items()
    ]
    return Table("F1 of each field", ["Field", *SETUP_NAMES, "B - A"], rows)


def _own_tables(result: Json, prefix: str) -> Iterator[Table]:
    fields = [
        [
            name,
            str(own["values"]),
            _number(own["precision"]),
            _number(own["recall"]),
            _ranged(own, "f1"),
            _number(own["absent_but_filled"]),
        ]
        for name, own in result["fields"].items()
    ]
    yield Table(f"{prefix}Fields", ["Field", "Values", "Precision", "Recall", "F1", "Absent but filled"], fields)
    confusions = [[_confusion(each), str(each["count"])] for each in result["confusions"]]
    yield Table(f"{prefix}Commonest confusions", ["Mistake", "Rows"], confusions)
    kept = [
        [f"{each['share']:.0%}", _number(each["records_right"]), f"{each['threshold']:.6f}"] for each in result["kept"]
    ]
    yield Table(f"{prefix}Keeping the most confident rows", ["Kept", "Records right", "--review-below"], kept, 0)
    if bound := result["bound"]:
        lines = textwrap.wrap(str(Bound(**bound)), _LINE)
        if bound["threshold"] is not None:
            lines.append(f"Give `ferrule extract` this setup and --review-below {bound['threshold']:g}.")
        yield Table(f"{prefix}Stated precision", [""], [[line] for line in lines])
    bands = [
        [
            "{:.1f} to {:.1f}".format(*each["band"]),
            str(each["rows"]),
            *map(_number, (each["confidence"], each["records_right"])),
        ]
        for each in result["calibration"]
    ]
    title = f"{prefix}Confidence ({'calibrated' if result['calibrated'] else 'uncalibrated'})"
    yield Table(title, ["Band", "Rows", "Mean confidence", "Records right"], bands)


def _confusion(confusion: Json) -> str:
    if confusion["kind"] == "field":
        return f"a value of {confusion['wanted']} put in {confusion['given']}"
    wanted, given = (json.dumps(confusion[side], ensure_ascii=False) for side in ("wanted", "given"))
    return f"{confusion['field']}: {wanted} taken for {given}"


def _number(value: float | None, form: str = ".3f") -> str:
    return _NOTHING if value is None else format(value, form)


def _ranged(figures: Json, name: str, sign: str = "") -> str:
    value, ends = _number(figures[name], f"{sign}.3f"), figures["intervals"][name]
    return f"{value} ({ends[0]:{sign}.3f} to {ends[1]:{sign}.3f})" if ends else value


def _laid_out(table: Table) -> str:
    header, *rows = (
        [cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in (table.header, *table.rows)
    )
    sides = ["left" if column < table.text_columns else "right" for column in range(len(header))]
    return textwrap.indent(tabulate(rows, header, "plain", colalign=sides, disable_numparse=True), "  ")
