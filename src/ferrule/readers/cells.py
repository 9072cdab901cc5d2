"""What a workbook's cells show."""

from __future__ import annotations

import datetime
import io
import re
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

import ironcalc
import openpyxl
from openpyxl.utils import range_boundaries

_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F)_", re.IGNORECASE)  # of what XML cannot hold, and of "_" itself
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]")
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell [^>]*ref=.([A-Z]+\d+:[A-Z]+\d+)")
_BLOCK = 1 << 20
_SHEETS_IN_USE = threading.Lock()


def shown(cell: Any) -> str:
    """A date is given in ISO's form, which has one reading."""
    match value := cell.value:
        case None:
            return ""
        case str():
            return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
        case bool():
            return str(value).upper()
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
        case int() | float():
            plain = f"{value:.15g}" if isinstance(value, float) else str(value)  # as many digits as a sheet shows
            return _formatted(value, cell.number_format) or plain
    return str(value)


def _formatted(value: float, code: str) -> str | None:
    """None for a format that would hide the number or its sign, or that IronCalc gets wrong, such as a fraction."""
    if re.search(r"general|@|\?/", code.partition(";")[0], re.IGNORECASE) or not abs(value) < 1e15:
        return None
    with _SHEETS_IN_USE:
        sheet = _sheet_in(code)
        # A spreadsheet rounds 2.675 up, though its float is a little less.
        sheet.update_cell_with_number(0, 1, 1, value if value % 1 == 0 else value * (1 + 1e-14))
        text = " ".join(sheet.get_formatted_cell_value(0, 1, 1).split())
    has_sign = value >= 0 or any(sign in text for sign in "-(\u2212")
    return text if has_sign and any(map(str.isdigit, text)) else None


@lru_cache(maxsize=256)
def _sheet_in(code: str) -> Any:
    sheet = ironcalc.create("cell", "en", "UTC")
    style = sheet.get_cell_style(0, 1, 1)
    sheet.set_cell_style(0, 1, 1, style | {"num_fmt": _CURRENCY.sub(r'"\1"', code)})
    return sheet


def merged_ranges(xml: IO[bytes]) -> Iterator[tuple[int, ...]]:
    """Each one's first column and row, and its last. openpyxl gives them only after loading every cell."""
    rest = b""
    while block := xml.read(_BLOCK):
        whole, _, rest = (rest + block).rpartition(b">")
        for found in _MERGED.findall(whole):
            yield tuple(int(edge or 0) for edge in range_boundaries(found.decode()))


def workbook_text(content: bytes) -> str:
    """Its visible sheets as one text, with tabs between cells."""
    sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False).worksheets
    texts = []
    for sheet in (each for each in sheets if each.sheet_state == "visible"):
        sheet.reset_dimensions()
        texts.append("\n".join(filter(None, ("\t".join(map(shown, row)).strip() for row in sheet.iter_rows()))))
    return "\n\n".join(texts)
