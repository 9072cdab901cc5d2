"""Each keyword that looks at one type of value: the options that satisfy it, and the options that break it.

Neither may let a wrong value in, which is all that soundness needs under any nesting of `not`. Either may leave values
out, and must then say so with `note`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

from ferrule.constraints.regex.syntax import PatternError
from ferrule.constraints.regex.terms import ANY, Term, any_literal, either, negate
from ferrule.constraints.regex.translate import (
    APPROXIMATE_LOSS,
    DIALECT_LOSS,
    depends_on_dialect,
    is_approximate,
    matching,
    searching,
)
from ferrule.constraints.schema.formats import FORMATS, WEB_URL, format_of, term_of
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.rules import (
    EVERYTHING,
    ArrayRules,
    Claims,
    ItemRule,
    KeyRule,
    ObjectRules,
    Option,
    if_of_its_type,
)
from ferrule.constraints.schema.shapes import FALSE, NULL, TRUE, WORDS, String
from ferrule.core.errors import brief
from ferrule.core.quote import ANY_SPAN
from ferrule.core.quote import KEYWORD as QUOTE

_TYPES: dict[str, tuple[Option, ...]] = {
    "null": (NULL,),
    "boolean": (TRUE, FALSE),
    "integer": (Number(integer=True),),
    "number": (Number(),),
    "string": (String(),),
    "array": (ArrayRules(),),
    "object": (ObjectRules(),),
}
_HTTP_URL_LENGTH = 2083  # how Pydantic's HttpUrl shows in a schema
_TRIMMED = matching(r"\S([\s\S]*\S)?")
NEVER_BROKEN_LOSS = "where a value must break this schema, it does so by another keyword"
_PLACES_TRIED = 4  # for an item that must be somewhere in an array


class Context(Protocol):
    for_pydantic: bool
    quotable: tuple[str, ...] | None

    def claim(self, place: Place, holds: bool = True) -> Claims: ...
    def never(self) -> Claims: ...
    def strings(self, claims: Claims) -> Term: ...
    def note(self, place: Place, keyword: str, loss: str) -> None: ...


Keyword = Callable[[Context, Place, str, bool], list[Option]]


def _type(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    value = place.get(keyword, str, list)
    names = place.names(keyword, [value] if isinstance(value, str) else value)
    if unknown := [name for name in names if name not in _TYPES]:
        raise place.error(keyword, f"is {brief(unknown[0])}; use one of {', '.join(_TYPES)}")
    if holds:
        return [option for name in names if name != "integer" or "number" not in names for option in _TYPES[name]]
    others = [option for name in _TYPES if name not in (*names, "integer", "number") for option in _TYPES[name]]
    return others if "number" in names else [*others, Number(non_multiples=(1,) * ("integer" in names))]


def _enum(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    values = [place.schema[keyword]] if keyword == "const" else place.get(keyword, list)
    strings = tuple(dict.fromkeys(value for value in values if isinstance(value, str)))
    numbers = tuple(int(v) if v == int(v) else v for v in values if type(v) in (int, float))
    words = [word for word in WORDS if any(value is word.value for value in values)]
    containers = [value for value in values if isinstance(value, list | dict)]
    if not holds:
        if containers:
            context.note(place, keyword, "to differ from a listed array or object, a value is of another type")
        kinds: list[tuple[type, Option]] = [(list, ArrayRules()), (dict, ObjectRules())]
        return [
            *(word for word in WORDS if word not in words),
            Number(excluded=frozenset(numbers)),
            String(negate(any_literal(strings))),
            *(option for kind, option in kinds if kind not in map(type, containers)),
        ]
    options: list[Option] = [*words]
    options += [String(values=strings)] if strings else []
    options += [Number(values=numbers)] if numbers else []
    for value in containers:
        members = value.items() if isinstance(value, dict) else enumerate(value)
        exact = {key: context.claim(place.made_up({"const": member})) for key, member in members}
        if isinstance(value, dict):
            rest = KeyRule(ANY, frozenset(value), context.never())
            options.append(ObjectRules({name: exact[name] for name in value}, (rest,), tuple(value)))
        else:
            items = tuple(ItemRule(index, index + 1, exact[index]) for index in range(len(value)))
            options.append(ArrayRules(items, len(value), len(value)))
    return options


def _bound(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if isinstance(place.schema[keyword], bool) and keyword.startswith("exclusive"):  # draft 4's modifier
        return list(EVERYTHING) if holds else []
    limit = place.get(keyword, int, float)
    exclusive = keyword.startswith("exclusive") or place.schema.get("exclusive" + keyword.title()) is True
    if not holds and place.enforces("exclusiveMinimum") and not keyword.startswith("exclusive"):
        exclusive = False  # later drafts do not read the modifier
    excluded = frozenset([limit] if exclusive == holds else [])
    is_low = keyword.endswith("inimum") == holds
    number = Number(low=limit, excluded=excluded) if is_low else Number(high=limit, excluded=excluded)
    return _only(number, holds)


def _multiple(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    step = place.get(keyword, int, float)
    if step <= 0:
        raise place.error(keyword, f"should be above 0, but is {step}")
    return _only(Number(multiples=(step,)) if holds else Number(non_multiples=(step,)), holds)


def _size(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    count, is_low = place.count(keyword), keyword.startswith("min")
    if not holds:
        count, is_low = count - 1 if is_low else count + 1, not is_low
    kind = {"Length": String, "Items": ArrayRules, "Properties": ObjectRules}[keyword[3:]]
    return [] if count < 0 else _only(kind(least=count) if is_low else kind(most=count), holds)


def _pattern_term(context: Context, place: Place, keyword: str, pattern: str, wide: bool) -> Term:
    try:
        if is_approximate(pattern):
            context.note(place, keyword, APPROXIMATE_LOSS)
        if depends_on_dialect(pattern):
            context.note(place, keyword, DIALECT_LOSS)
        return searching(pattern, wide)
    except PatternError as error:
        raise place.error(keyword, f"{error}: {brief(pattern)}") from None


def _pattern(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    term = _pattern_term(context, place, keyword, place.get(keyword, str), wide=not holds)
    return _only(String(term if holds else negate(term)), holds)


def _format(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    name, form = place.get(keyword, str), format_of(place.schema)
    if name == "uri" and context.for_pydantic and place.schema.get("maxLength") == _HTTP_URL_LENGTH:
        form = FORMATS[WEB_URL]
    if form is None:
        return list(EVERYTHING) if holds else []
    if holds:
        if form.loss:
            context.note(place, keyword, form.loss)
        return if_of_its_type(String(term_of(form.written)))
    if form.outline is None:
        return _never_broken(context, place, keyword)
    loss = (
        "only a text that plainly lacks this format counts as breaking it, which a validator sees if it checks formats"
    )
    context.note(place, keyword, loss)
    return [String(negate(term_of(form.outline)))]


def _never_broken(context: Context, place: Place, keyword: str) -> list[Option]:
    context.note(place, keyword, NEVER_BROKEN_LOSS)
    return []


def _quote(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if not holds:
        return _never_broken(context, place, keyword)
    kind = place.get(keyword, bool, str)
    if kind not in (True, False, ANY_SPAN):
        raise place.error(keyword, f'should be true, false or "{ANY_SPAN}", but is {brief(kind)}')
    if not kind or context.quotable is None:
        return if_of_its_type(String())
    term = ANY if kind == ANY_SPAN else _TRIMMED
    return if_of_its_type(String(term, least=1, within=context.quotable, whole_words=kind != ANY_SPAN))


def _items(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if keyword == "prefixItems" or (keyword == "items" and isinstance(place.schema[keyword], list)):
        claims = [context.claim(child, holds) for child in place.children(keyword)]
        rules = [ItemRule(index, index + 1, each) for index, each in enumerate(claims)]
        if holds:
            return if_of_its_type(ArrayRules(tuple(rules), evaluated=len(rules)))
        return [ArrayRules((rule,), least=rule.start + 1) for rule in rules]
    before = place.schema.get("items" if keyword == "additionalItems" else "prefixItems")
    if keyword == "additionalItems" and not isinstance(before, list):
        return list(EVERYTHING) if holds else []
    start, claim = len(before) if isinstance(before, list) else 0, context.claim(place.child(keyword), holds)
    if holds:
        start = start if keyword == "additionalItems" or place.enforces("prefixItems") else 0
        return if_of_its_type(ArrayRules((ItemRule(start, math.inf, claim),), evaluated=math.inf))
    if claim != context.never():
        context.note(place, keyword, f"an item that breaks it stands in one of its first {_PLACES_TRIED} places")
    return [ArrayRules((ItemRule(at, at + 1, claim),), least=at + 1) for at in range(start, start + _PLACES_TRIED)]


def _contains(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    match, miss = context.claim(place.child(keyword)), context.claim(place.child(keyword), False)
    least = place.count("minContains") if "minContains" in place.schema else 1
    most = place.count("maxContains") if "maxContains" in place.schema else None
    if not place.enforces("minContains"):
        least = max(least, 1) if holds else 1
    if not holds:
        if least > 1 or most is not None:
            context.note(place, keyword, "an array that breaks it has no matching item")
        return [ArrayRules((ItemRule(0, math.inf, miss),))] if least else []
    context.note(place, keyword, f"the matching items stand together, from one of the first {_PLACES_TRIED} places")
    if most is not None and least > most:
        return [option for option in EVERYTHING if not isinstance(option, ArrayRules)]
    options = []
    for start in range(_PLACES_TRIED if least or most else 1):
        rules = [ItemRule(start, start + least, match)]
        if most is not None:
            rules += [ItemRule(0, start, miss), ItemRule(start + most, math.inf, miss)]
        options.append(ArrayRules(tuple(rules), least=start + least if least else 0))
    return if_of_its_type(*options)


def _unique(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if holds:
        return if_of_its_type(ArrayRules(unique=place.get(keyword, bool)))
    return _never_broken(context, place, keyword) if place.get(keyword, bool) else []


def _properties(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    named = {name: context.claim(place.child(keyword, name), holds) for name in place.get(keyword, dict)}
    if not holds:
        return [ObjectRules({name: claims}, required=(name,)) for name, claims in named.items()]
    return if_of_its_type(ObjectRules(named, listed=tuple(named), listed_at=place))


def _required(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    names = place.names(keyword, place.schema[keyword])
    if holds:
        return if_of_its_type(ObjectRules(required=names))
    return [ObjectRules({name: context.never()}) for name in names]


def _key_patterns(context: Context, place: Place, wide: bool) -> dict[str, Term]:
    keyword = "patternProperties"
    patterns = place.get(keyword, dict) if keyword in place.schema else {}
    return {pattern: _pattern_term(context, place, keyword, pattern, wide) for pattern in patterns}


def _pattern_properties(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if not holds:
        return _never_broken(context, place, keyword)
    terms = _key_patterns(context, place, wide=True)
    rules = (KeyRule(term, frozenset(), context.claim(place.child(keyword, each))) for each, term in terms.items())
    return if_of_its_type(
        ObjectRules(rules=tuple(rules), patterns=tuple(_key_patterns(context, place, False).values()))
    )


def _additional_properties(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    spared = frozenset(place.get("properties", dict) if "properties" in place.schema else ())
    keys = negate(either(*_key_patterns(context, place, wide=not holds).values()))
    rule = KeyRule(keys, spared, context.claim(place.child(keyword), holds))
    if holds:
        return if_of_its_type(ObjectRules(rules=(rule,), patterns=(ANY,)))
    if rule.claims != context.never():
        context.note(place, keyword, "a member that breaks it has a listed name, or else the shortest possible one")
    return [ObjectRules(witnesses=(rule,))]


def _property_names(context: Context, place: Place, keyword: str, holds: bool) -> list[Option]:
    if not holds:
        return _never_broken(context, place, keyword)
    allowed = context.strings(context.claim(place.child(keyword)))
    return if_of_its_type(ObjectRules(rules=(KeyRule(negate(allowed), frozenset(), context.never()),)))


def _only(option: Option, holds: bool) -> list[Option]:
    return if_of_its_type(option) if holds else [option]


KEYWORDS: dict[str, Keyword] = {
    "type": _type,
    **dict.fromkeys(["enum", "const"], _enum),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _bound),
    "multipleOf": _multiple,
    **{end + what: _size for end in ("min", "max") for what in ("Length", "Items", "Properties")},
    "pattern": _pattern,
    "format": _format,
    QUOTE: _quote,
    **dict.fromkeys(["prefixItems", "items", "additionalItems"], _items),
    "contains": _contains,
    "uniqueItems": _unique,
    "required": _required,
    "properties": _properties,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "propertyNames": _property_names,
}
