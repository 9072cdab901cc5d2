"""Checks a finished answer against the caller's own constraint. It shares no code with the grammar or the closer."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import jsonschema

from ferrule.constraints.dialect import compiled_pattern, validator_for
from ferrule.constraints.pointers import pointer_step
from ferrule.constraints.schema.spelling import standard_schema
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.constraints.tags import Node, ends_of, read_tags
from ferrule.constraints.words import boundaries, find_span
from ferrule.core.quote import ANY_SPAN

GrammarCheck = Callable[[str, str], bool]
_Rest = Callable[[int], bool]


def check(spec: Spec, text: str, grammar_accepts: GrammarCheck) -> None:
    match spec.kind:
        case "json":
            return _check_json(spec.source, text, spec.quotable)
        case "regex":
            valid = bool(compiled_pattern(spec.value).fullmatch(text))
        case "choice":
            valid = text in spec.value
        case "grammar":
            valid = grammar_accepts(spec.value, text)
        case "tags":
            valid = _TagReader(text, grammar_accepts, spec.quotable).read(
                read_tags(spec.value), (), lambda at: at == len(text)
            )(0)
    if not valid:
        raise ConstraintError(f"it does not match the {spec.kind}")
    return None


def _unique_keys(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(members)) < len(members):
        raise ValueError("an object repeats a key")
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite)


def _is_quote(value: str, text: str, kind: object) -> bool:
    if kind == ANY_SPAN:
        return bool(value) and value in text
    return bool(value) and find_span(value, text, boundaries(text)) is not None


@lru_cache(32)
def _validator(source: str, quotable: tuple[str, ...] | None) -> jsonschema.protocols.Validator:
    def quote(validator: object, kind: object, value: object, schema: object) -> Iterator[jsonschema.ValidationError]:
        if kind and isinstance(value, str) and not any(_is_quote(value, text, kind) for text in quotable or ()):
            yield jsonschema.ValidationError("is no span of the text")

    return validator_for(standard_schema(source), {} if quotable is None else {"x-quote": quote})


def _check_json(source: str, text: str, quotable: tuple[str, ...] | None) -> None:
    try:
        document = _DECODER.decode(text)
    except ValueError as error:
        raise ConstraintError(f"it is not JSON: {error}") from None
    for fault in _validator(source, quotable).iter_errors(document):
        raise ConstraintError(
            f"it breaks {fault.validator} at #{''.join(map(pointer_step, fault.absolute_path))[-200:]}"
        )


class _TagReader:
    """`read` gives a test of whether a node, and then the rest, match from a position."""

    def __init__(self, text: str, grammar_accepts: GrammarCheck, quotable: tuple[str, ...] | None) -> None:
        self._text, self._grammar_accepts, self._quotable = text, grammar_accepts, quotable

    def read(self, node: Node, ends: Iterable[str], rest: _Rest) -> _Rest:
        banned = [*ends, *node.get("excludes", ()), *node.get("triggers", ())]
        match node["type"]:
            case "const_string":
                return self._constant(node["value"], rest)
            case "json_schema":
                return lambda at: self._document(json.dumps(node["json_schema"]), at, rest)
            case "regex":
                return self._span(lambda span: bool(compiled_pattern(node["pattern"]).fullmatch(span)), rest)
            case "grammar":
                return self._span(partial(self._grammar_accepts, node["grammar"]), rest)
            case "any_text":
                return self._prose(banned, rest)
            case "sequence":
                for element in reversed(node["elements"]):
                    rest = self.read(element, ends, rest)
                return rest
            case "or":
                return _any_of(*(self.read(element, ends, rest) for element in node["elements"]))
            case "tag":
                closing = _any_of(*(self._constant(end, rest) for end in ends_of(node)))
                return self._constant(
                    node["begin"], self.read(node["content"], [*filter(None, ends_of(node))], closing)
                )
            case "optional":
                return _any_of(rest, self.read(node["content"], ends, rest))
            case "star" | "plus":
                some = _one_or_more(partial(self.read, node["content"], ends), lambda again: _any_of(rest, again))
                return some if node["type"] == "plus" else _any_of(rest, some)
        return self._tags(node, banned, rest)

    def _tags(self, node: Node, banned: list[str], rest: _Rest) -> _Rest:
        def between(again: _Rest) -> _Rest:
            if node.get("stop_after_first"):
                return rest
            if "separator" in node:
                return _any_of(rest, self._constant(node["separator"], again))
            return self._prose(banned, _any_of(rest, again))

        some = _one_or_more(partial(self.read, {"type": "or", "elements": node["tags"]}, ()), between)
        if node.get("at_least_one"):
            return some
        return _any_of(rest, some) if "separator" in node else self._prose(banned, _any_of(rest, some))

    def _constant(self, constant: str, rest: _Rest) -> _Rest:
        return lambda at: self._text.startswith(constant, at) and rest(at + len(constant))

    def _span(self, accepts: Callable[[str], bool], rest: _Rest) -> _Rest:
        text = self._text
        return cache(lambda at: any(rest(end) and accepts(text[at:end]) for end in range(at, len(text) + 1)))

    def _prose(self, banned: list[str], rest: _Rest) -> _Rest:
        return self._span(lambda span: not any(each in span for each in banned), rest)

    def _document(self, source: str, at: int, rest: _Rest) -> bool:
        try:
            end = _DECODER.raw_decode(self._text, at)[1]
            _check_json(source, self._text[at:end], self._quotable)
        except ValueError:
            return False
        return rest(end)


def _any_of(*tests: _Rest) -> _Rest:
    return cache(lambda at: any(test(at) for test in tests))


def _one_or_more(item: Callable[[_Rest], _Rest], between: Callable[[_Rest], _Rest]) -> _Rest:
    verdicts: dict[int, bool] = {}

    def again(at: int) -> bool:
        if at not in verdicts:
            verdicts[at] = False  # so that an item which matches nothing cannot loop
            verdicts[at] = first(at)
        return verdicts[at]

    first = item(between(again))
    return again
