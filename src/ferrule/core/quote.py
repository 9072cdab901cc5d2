"""`ferrule.Quote`: a field that can only be a span of the user's text; and dates and amounts that are read from one."""

from __future__ import annotations

from datetime import date
from typing import Annotated, Any

KEYWORD = "x-quote"
ANY_SPAN = "any"  # as the keyword's value, lets a quote begin and end inside a word
PARSE, DATE, AMOUNT = "x-parse", "date", "amount"
PARSED_TYPES = {DATE: ("string",), AMOUNT: ("number", "integer")}


class _Keyword:
    def __init__(self, name: str, value: object) -> None:
        self._keyword = {name: value}

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        return handler(core_schema) | self._keyword


Quote = Annotated[str, _Keyword(KEYWORD, True)]
QuotedDate = Annotated[date, _Keyword(PARSE, DATE)]
QuotedAmount = Annotated[float, _Keyword(PARSE, AMOUNT)]
