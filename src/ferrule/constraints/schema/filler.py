"""Writes the rest of a JSON document: it ends the open value, then adds the shortest members that are still needed."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from ferrule.constraints.pointers import pointer_step
from ferrule.constraints.regex.terms import ANY
from ferrule.constraints.schema.membership import fits, items_fit, keys_at, next_required, place_after, slot_for
from ferrule.constraints.schema.numbers import Number, read_number
from ferrule.constraints.schema.prefix import Frame, Next, Prefix, unescape
from ferrule.constraints.schema.shapes import Array, Nodes, Object, Shape, String, Word, identity

_LONGEST_TEXT = 1_000_000
_KEYS_TRIED = 8
_DEEPEST_VARIATION = 5  # of made-up containers, in search of a value that is not taken
_LEVELS_AT_ONCE = 12  # of open containers; each takes a dozen calls of the stack
_ESCAPES = [json.dumps(chr(code))[1:-1] for code in (*b'"\\\n\t', *range(32))]


class Fill(NamedTuple):
    text: str  # what remains to be written
    value: object  # the whole value, once it is
    touched: bool = True  # it was cut short or made up
    inside: tuple[tuple[object, Fill], ...] = ()

    def pointers(self, base: str = "") -> list[str]:
        return [base] * self.touched + [
            each for key, fill in self.inside for each in fill.pointers(base + pointer_step(key))
        ]


class _Slot(NamedTuple):
    """A member that is yet to be finished."""

    key: str | int
    lead: str  # the text before its value
    node: int
    depth: int | None = None  # where its value has begun in the prefix


class _TooDeep(Exception):
    """Holds an open value that must be closed first, from the bottom of the stack."""


class Filler:
    """`space` follows each comma and colon."""

    def __init__(self, nodes: Nodes, space: str) -> None:
        self.nodes = nodes
        self.space = space
        self.shortest: list[Fill | None] = [None] * len(nodes)
        self.unlike: dict[int, tuple[tuple[object, Fill] | None, ...]] = {}  # see `_Closing._unused_fills`
        improved = True
        while improved:  # recursive schemas need more than one round
            improved = False
            for node in reversed(range(len(nodes))):
                old, new = self.shortest[node], _Closing(self, Prefix()).best(node, None, frozenset())
                if new and (old is None or _cost(new) < _cost(old)):
                    self.shortest[node], improved = Fill(new.text, new.value), True
                    self.unlike.clear()

    def can_fill(self, shape: Shape) -> bool:
        return _Closing(self, Prefix()).of_shape(shape, None, frozenset()) is not None

    def accepts(self, prefix: Prefix) -> bool:
        document = prefix.finished()
        if document is None or not fits(self.nodes, 0, document):
            return False
        # A number at the top must also be spelled in an allowed way, which its value does not tell.
        return not prefix.bare or any(
            isinstance(shape, Word | Number) and (fill := _bare(shape, prefix.bare, frozenset())) and not fill.text
            for shape in self.nodes[0]
        )

    def close(self, prefix: Prefix) -> Fill | None:
        if prefix.document:
            return Fill("", prefix.document.value, False) if self.accepts(prefix) else None
        return _Closing(self, prefix).document()


def _cost(fill: Fill) -> int:
    return 0 if fill.text == "null" else len(fill.text)  # null is the most honest filler, and one token


def _cheapest(fills: Iterable[Fill | None]) -> Fill | None:
    return min(filter(None, fills), key=_cost, default=None)


def _is_among(fill: Fill | None, identities: Set[object]) -> bool:
    return bool(fill and identities and identity(fill.value) in identities)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class _Closing:
    """One prefix being closed. A depth of None stands for a value that has not begun."""

    def __init__(self, filler: Filler, prefix: Prefix) -> None:
        self._filler, self._nodes, self._prefix = filler, filler.nodes, prefix
        self._comma, self._colon = "," + filler.space, ":" + filler.space
        self._owed_space = "" if prefix.spaced else filler.space
        self._known: dict[tuple[int, int, frozenset[object]], Fill | None] = {}
        self._varying = self._base_depth = 0

    def document(self) -> Fill | None:
        """Works through a deep document in stretches, the innermost first."""
        unfinished: list[tuple[int, int, frozenset[object]]] = [(0, 0, frozenset())]
        while True:
            node, self._base_depth, avoid = unfinished[-1]
            try:
                fill = self.value(node, self._base_depth, avoid)
            except _TooDeep as inner:
                unfinished.append(inner.args)
                continue
            unfinished.pop()
            if not unfinished:
                return fill

    def value(self, node: int, depth: int | None, avoid: Set[object] = frozenset()) -> Fill | None:
        """`avoid` holds the identities of values that this one must differ from."""
        if depth is not None and self._has_begun(depth):
            fill = self._open_value(node, depth, frozenset())
            return self._open_value(node, depth, frozenset(avoid)) if _is_among(fill, avoid) else fill
        fill = self._filler.shortest[node]
        if not _is_among(fill, avoid):
            return fill
        self._varying += 1
        fill = self.best(node, None, avoid) if self._varying <= _DEEPEST_VARIATION else None
        self._varying -= 1
        return fill

    def _open_value(self, node: int, depth: int, avoid: frozenset[object]) -> Fill | None:
        if (node, depth, avoid) not in self._known:
            if depth > self._base_depth + _LEVELS_AT_ONCE:
                raise _TooDeep(node, depth, avoid)
            self._known[node, depth, avoid] = self.best(node, depth, avoid)
        return self._known[node, depth, avoid]

    def _unused_fills(self, node: int, seen: set[object]) -> Iterator[Fill]:
        """Values whose identities are not in `seen`, and are added to it. The filler keeps those that were found."""
        found = self._filler.unlike.get(node, ())
        for index in itertools.count():
            if index == len(found):
                fill = self.value(node, None, {each[0] for each in found if each})
                self._filler.unlike[node] = found = (*found, fill and (identity(fill.value), fill))
            if (entry := found[index]) is None:
                return
            if entry[0] not in seen:
                seen.add(entry[0])
                yield entry[1]

    def best(self, node: int, depth: int | None, avoid: Set[object]) -> Fill | None:
        return _cheapest(self.of_shape(shape, depth, avoid) for shape in self._nodes[node])

    def of_shape(self, shape: Shape, depth: int | None, avoid: Set[object]) -> Fill | None:
        prefix = Prefix() if depth is None else self._prefix
        frame = prefix.frames[depth] if depth is not None and depth < len(prefix.frames) else None
        if isinstance(shape, Array | Object):
            if depth is None or (frame and frame.is_object == isinstance(shape, Object)):
                return self._container(shape, frame, depth, avoid)
        elif frame:
            return None
        elif isinstance(shape, String):
            return None if prefix.bare else _string(shape, prefix, avoid)
        elif prefix.string is None:
            return _bare(shape, prefix.bare, avoid)
        return None

    def _has_begun(self, depth: int) -> bool:
        prefix = self._prefix
        return depth < len(prefix.frames) or prefix.string is not None or bool(prefix.bare)

    def _container(
        self, shape: Array | Object, begun: Frame | None, depth: int | None, avoid: Set[object]
    ) -> Fill | None:
        frame = begun or Frame(isinstance(shape, Object))
        inner = None if depth is None else depth + 1
        # One member more than is needed can tell this value from those to avoid.
        for spare in range(2 if avoid else 1):
            plans = (
                self._items(shape, frame, inner, spare)
                if isinstance(shape, Array)
                else self._members(shape, frame, inner, spare)
            )
            if fill := _cheapest(self._distinct(shape, frame, slots, avoid) for slots in plans):
                return fill if begun else Fill("[{"[frame.is_object] + fill.text, fill.value)
        return None

    def _items(self, shape: Array, frame: Frame, inner: int | None, spare: int) -> Iterator[list[_Slot]]:
        count = len(frame.members)
        if shape.unique and len({member.identity for member in frame.members}) < count:
            return  # at once, since a model that repeats an item comes here for each token that it tries
        end = max(shape.least, count + (frame.expects in (Next.MEMBER, Next.VALUE))) + spare
        slots = []
        for index in range(count, end):
            node = shape.node_at(index)
            if node is None:
                return
            if index > count or frame.expects is Next.COMMA:
                slots.append(_Slot(index, self._comma, node))
            else:
                slots.append(_Slot(index, self._owed_space * (frame.expects is Next.MEMBER), node, inner))
        if items_fit(self._nodes, shape, frame.members):
            yield slots

    def _members(self, shape: Object, frame: Frame, inner: int | None, spare: int) -> Iterator[list[_Slot]]:
        place = place_after(self._nodes, shape, frame.members)
        if place is None:
            return
        taken = {str(member.key) for member in frame.members}
        in_key = inner is not None and frame.key is None and self._prefix.string is not None
        if frame.key is not None:
            waits = frame.expects is Next.VALUE and inner is not None and not self._has_begun(inner)
            keys = [(frame.key, self._colon if frame.expects is Next.COLON else self._owed_space * waits)]
        elif in_key or frame.expects is Next.MEMBER:
            lead = "" if in_key else self._owed_space
            keys = [(str(key.value), lead + key.text + self._colon) for key in self._next_keys(shape, place, taken)]
        else:
            if (slots := self._further(shape, place, taken, spare)) is not None:
                yield slots
            return
        for key, lead in keys:
            slot = None if key in taken else slot_for(shape, place, key)
            if slot and (rest := self._further(shape, slot[0], taken | {key}, spare)) is not None:
                yield [_Slot(key, lead, slot[1], inner if frame.expects is Next.VALUE else None), *rest]

    def _next_keys(self, shape: Object, place: int, taken: Set[str]) -> Iterator[Fill]:
        """Ways to write or finish a key here, with the next required one first."""
        required, begun = next_required(shape, place), self._prefix.string or ""
        names = [name for name in keys_at(shape, place) if name.startswith(begun) and name not in taken]
        choices = [String(values=(name,)) for name in names]
        if required == len(shape.properties):
            choices += [keys for keys, _ in shape.others]
        keys = filter(None, (_string(choice, self._prefix, taken) for choice in choices))
        return (key for key, _ in zip(keys, range(_KEYS_TRIED), strict=False))

    def _further(self, shape: Object, place: int, taken: Set[str], spare: int) -> list[_Slot] | None:
        """The required members from `place` on, and enough others to reach the least count."""
        chosen = [each for each in shape.required_places if each >= place]
        count = max(shape.least, len(taken) + len(chosen)) + spare
        if shape.most is not None and count > shape.most:
            return None
        if missing := count - len(taken) - len(chosen):
            costs = {
                at: len(each.name) + _cost(fill)
                for at, each in enumerate(shape.properties)
                if not each.required and each.name not in taken and (fill := self._filler.shortest[each.node])
            }
            chosen += sorted(costs, key=costs.__getitem__)[:missing]
        chosen.sort(key=lambda at: (at < place, at))  # a key that was passed over waits for the required ones
        members = {shape.properties[at].name: shape.properties[at].node for at in chosen}
        for keys, node in shape.others:
            while len(taken) + len(members) < count and self._filler.shortest[node]:
                if (key := keys.finish("", {*taken, *members})) is None:
                    break
                members[key] = node
        if len(taken) + len(members) < count:
            return None
        return [
            _Slot(key, self._comma * bool(taken or index) + _quoted(key) + self._colon, node)
            for index, (key, node) in enumerate(members.items())
        ]

    def _distinct(self, shape: Array | Object, frame: Frame, slots: list[_Slot], avoid: Set[object]) -> Fill | None:
        """Fills the slots. If that makes a value to avoid, changes one member."""
        fill = self._assemble(shape, frame, slots, {})
        if fill is None or not avoid or (own := identity(fill.value)) not in avoid:
            return fill
        ours = _by_key(own)
        rivals = [_by_key(other) for other in avoid if type(other) is type(own)]
        for slot in reversed(slots):
            alike = {
                theirs[slot.key]
                for theirs in rivals
                if slot.key in theirs and theirs | {slot.key: ours[slot.key]} == ours
            }
            if changed := self._assemble(shape, frame, slots, {slot.key: alike}):
                return None if identity(changed.value) in avoid else changed
        return None

    def _assemble(
        self, shape: Array | Object, frame: Frame, slots: list[_Slot], bans: dict[str | int, set[object]]
    ) -> Fill | None:
        unique = isinstance(shape, Array) and shape.unique
        seen = {member.identity for member in frame.members} if unique else set()
        fills, length = [], 0
        supplies: dict[int, Iterator[Fill]] = {}
        for slot in slots:
            fill = None
            if unique and slot.depth is None and slot.key not in bans and not self._varying:
                if slot.node not in supplies:
                    supplies[slot.node] = self._unused_fills(slot.node, seen)
                fill = next(supplies[slot.node], None)
            if fill is None:
                fill = self.value(slot.node, slot.depth, seen | bans[slot.key] if slot.key in bans else seen)
                if fill and unique:
                    seen.add(identity(fill.value))
            if fill is None or (length := length + len(slot.lead) + len(fill.text)) > _LONGEST_TEXT:
                return None
            fills.append((slot.key, fill))
        text = "".join(slot.lead + fill.text for slot, (_, fill) in zip(slots, fills, strict=True))
        members = [(member.key, member.value) for member in frame.members] + [(key, fill.value) for key, fill in fills]
        if isinstance(shape, Array):
            return Fill(
                text + "]", [value for _, value in members], shape.node_at(len(members)) is not None, tuple(fills)
            )
        value = dict(members)
        has_room = bool(shape.others) or any(each.name not in value for each in shape.properties)
        return Fill(text + "}", value, has_room, tuple(fills))


def _by_key(container: object) -> dict[object, object]:
    """The members of an array's or object's identity."""
    return (
        dict(enumerate(container))
        if isinstance(container, tuple)
        else dict(container)
        if isinstance(container, frozenset)
        else {}
    )


def _bare(shape: Word | Number, begun: str, avoid: Set[object]) -> Fill | None:
    if isinstance(shape, Word):
        possible = shape.text.startswith(begun) and identity(shape.value) not in avoid
        return Fill(shape.text[len(begun) :], shape.value, not begun) if possible else None
    text = shape.finish(begun, avoid) if begun[:1] in "-0123456789" else None
    return None if text is None else Fill(text[len(begun) :], read_number(text))


def _string(shape: String, prefix: Prefix, avoid: Set[object]) -> Fill | None:
    opening, begun = ('"', "") if prefix.string is None else ("", prefix.string)
    for escape in _whole_escapes(prefix.escape, shape):
        start = begun + (unescape(escape) or "")
        if (text := shape.finish(start, avoid)) is not None:
            return Fill(opening + escape[len(prefix.escape) :] + _quoted(text[len(start) :])[1:], text)
    return None


def _whole_escapes(begun: str, shape: String) -> list[str]:
    if not begun:
        return [""]
    escapes = [escape for escape in _ESCAPES if escape.startswith(begun)]
    if (
        shape.term is ANY and shape.values is shape.within is None
    ):  # the only strings in which any character may be escaped
        escapes += [begun + model[len(begun) :] for model in ("\\u0020", "\\ud83d\\ude00")]
    return [escape for escape in escapes if unescape(escape)]
