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
    """The first listed property that may still come after these members, or None if they do not fit."""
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
    own, end = shape.places.get(key), len(shape.properties)
    if own is not None:
        return (own + 1, shape.properties[own].node) if place <= own <= next_required(shape, place) else None
    if next_required(shape, place) < end:
        return None
    return next(((end, node) for keys, node in shape.others if keys.holds(key)), None)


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
