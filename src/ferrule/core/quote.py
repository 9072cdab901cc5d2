"""`ferrule.Quote`: a string field that can only be a span of the user's text."""

from __future__ import annotations

from typing import Annotated, Any

KEYWORD = "x-quote"
ANY_SPAN = "any"  # as the keyword's value, lets a quote begin and end inside a word


class _Quoted:
    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        return handler(core_schema) | {KEYWORD: True}


Quote = Annotated[str, _Quoted()]
