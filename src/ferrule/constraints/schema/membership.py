"""Whether finished values belong to narrowed shapes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.prefix import Member
from ferrule.constraints.schema.shapes import Array, Nodes, Object, Shape, String, Word, identity


def fits(nodes: Nodes, node: int | None, member: Member) -> bool:
    if node is None:
        return False
    if node not in member.verdicts:
        member.verdicts[node] = any(_holds(nodes, shape, member) for shape in nodes[node])
    return member.verdicts[node]


def items_fit(nodes: Nodes, shape: Array, members: Iterable[Member]) -> bool:
    return all(fits(nodes, shape.node_at(index), member) for index, member in enumerate(members))


def place_after(nodes: Nodes, shape: Object, members: Iterable[Member]) -> int | None:
    """The index past the last required property among these members, or None if they do not fit."""
    place, seen = 0, set()
    for member in members:
        slot = slot_for(shape, place, str(member.key))
        if slot is None or member.key in seen or not fits(nodes, slot[1], member):
            return None
        place = slot[0]
        seen.add(member.key)
    return place


def slot_for(shape: Object, place: int, key: str) -> tuple[int, int] | None:
    """The place after this key and its value's node, if the key may come at `place`."""
    own, required = shape.places.get(key), next_required(shape, place)
    is_past_required = required == len(shape.properties)
    if own is None:
        return next(((place, node) for keys, node in shape.others if is_past_required and keys.holds(key)), None)
    if own == required:
        return own + 1, shape.properties[own].node
    may_come = not shape.properties[own].required and (is_past_required or place <= own < required)
    return (place, shape.properties[own].node) if may_come else None


def keys_at(shape: Object, place: int) -> list[str]:
    """The listed keys that may come at `place`, with the next required one first."""
    required = next_required(shape, place)
    if required == len(shape.properties):
        return [each.name for each in shape.properties if not each.required]
    return [each.name for each in (shape.properties[required], *shape.properties[place:required])]


def next_required(shape: Object, place: int) -> int:
    index = bisect_left(shape.required_places, place)
    return shape.required_places[index] if index < len(shape.required_places) else len(shape.properties)


def _holds(nodes: Nodes, shape: Shape, member: Member) -> bool:
    value = member.value
    if isinstance(shape, Word):
        return value is shape.value
    if isinstance(shape, Number):
        return isinstance(value, int | float) and not isinstance(value, bool) and shape.holds(value)
    if isinstance(shape, String):
        return isinstance(value, str) and shape.holds(value)
    if not isinstance(value, list | dict) or len(value) < shape.least:
        return False
    if isinstance(shape, Array):
        if not isinstance(value, list) or (shape.unique and len({*map(identity, value)}) < len(value)):
            return False
        return items_fit(nodes, shape, member.inside)
    if not isinstance(value, dict) or (shape.most is not None and len(value) > shape.most):
        return False
    place = place_after(nodes, shape, member.inside)
    return place is not None and next_required(shape, place) == len(shape.properties)
