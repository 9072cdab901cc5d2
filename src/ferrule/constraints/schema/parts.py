"""Reads a schema loosely, for what it says of its fields. Enforcing it is the job of `narrowing`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ferrule.constraints.schema.places import Place
from ferrule.core.quote import KEYWORD as QUOTE


def items_of(place: Place) -> Place:
    return place.child("items") if isinstance(place.schema.get("items"), dict) else place.made_up(True)


def alternatives(place: Place) -> list[Place]:
    """The part itself, and all that it refers to or branches into."""
    return _reachable(place, ("anyOf", "oneOf", "allOf"))


def _reachable(place: Place, keywords: tuple[str, ...]) -> list[Place]:
    found = [place] if isinstance(place.schema, dict) else []
    seen = {id(place.schema)}
    for each in found:
        targets = [each.follow("$ref")] if "$ref" in each.schema else []
        branches = [one for name in keywords if name in each.schema for one in each.children(name)]
        for one in (*targets, *branches):
            if isinstance(one.schema, dict) and id(one.schema) not in seen:
                seen.add(id(one.schema))
                found.append(one)
    return found


def conjuncts(place: Place) -> list[Place]:
    """The part itself, and all that a value must satisfy with it."""
    return _reachable(place, ("allOf",))


def type_names(place: Place) -> list[str]:
    given = place.schema.get("type")
    names = given if isinstance(given, list) else [given] if given else []
    return [*names, "null"] if place.schema.get("nullable") is True else names


def listed_values(place: Place) -> list[object] | None:
    values = [place.schema["const"]] if "const" in place.schema else place.schema.get("enum")
    return values if isinstance(values, list) else None


def is_quote(place: Place) -> bool:
    return any(each.schema.get(QUOTE) for each in alternatives(place))


def members(place: Place, key: str | int) -> list[Place]:
    """The parts that describe the member with this key, or the item with this index."""
    found = []
    for each in alternatives(place):
        listed = each.schema.get("properties" if isinstance(key, str) else "prefixItems")
        if isinstance(listed, dict) and key in listed:
            found.append(each.child("properties", key))
        elif isinstance(listed, list) and isinstance(key, int) and key < len(listed):
            found.append(each.child("prefixItems", key))
        elif isinstance(key, int):
            found.append(items_of(each))
        elif isinstance(each.schema.get("additionalProperties"), dict):
            found.append(each.child("additionalProperties"))
    return found


def members_of_any(places: Iterable[Place], key: str | int) -> list[Place]:
    """Each once: the branches of a recursive union lead to the same parts, which would multiply at every level."""
    return list({id(each.schema): each for place in places for each in members(place, key)}.values())


def quotes_in(
    value: object, places: list[Place], path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """The strings in a value that its schema calls quotes, in order and with their paths."""
    if isinstance(value, str) and any(map(is_quote, places)):
        yield path, value
    for key, member in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from quotes_in(member, members_of_any(places, key), (*path, key))


def description_of(place: Place) -> str:
    """On one line."""
    return " ".join(
        str(next(filter(None, (each.schema.get("description") for each in alternatives(place))), "")).split()
    )
