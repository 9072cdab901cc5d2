"""A call's arguments in a notation other than JSON. They are followed and closed as the JSON that they read as."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ferrule.constraints.closing.tracker import _InDocument
from ferrule.constraints.schema.filler import Fill, Filler
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.prefix import Prefix
from ferrule.constraints.schema.shapes import Array, Nodes, Object, Shape, String, Word
from ferrule.model.formats.notations import Notation, ValueTypes
from ferrule.model.formats.transcriber import Transcriber


class _NotatedPrefix(NamedTuple):
    """To the tracker, a `Prefix`."""

    transcriber: Transcriber
    json: Prefix

    @property
    def bare(self) -> str:
        return self.json.bare

    def feed(self, character: str) -> _NotatedPrefix | None:
        step = self.transcriber.read(character)
        return step and self.after(*step)

    def after(self, written: str, transcriber: Transcriber) -> _NotatedPrefix | None:
        prefix: Prefix | None = self.json
        for character in written:
            prefix = prefix and prefix.feed(character)
        if prefix and prefix.bare and not transcriber.in_number:
            prefix = prefix.feed(" ")  # it has ended, though no comma may have come yet
        return prefix and _NotatedPrefix(transcriber, prefix)


@dataclass(frozen=True)
class _NotatedFiller:
    """To the tracker, a `Filler`."""

    json: Filler

    def accepts(self, prefix: _NotatedPrefix) -> bool:
        return self.json.accepts(prefix.json)

    def close(self, prefix: _NotatedPrefix) -> Fill | None:
        for added, written, transcriber in prefix.transcriber.settlements():
            settled = prefix.after(written, transcriber)
            if settled and (fill := self.json.close(settled.json)):
                text = added + transcriber.write(fill.text)
                reading = prefix.transcriber.read(text)
                if reading and reading[0] == written + fill.text:  # a string without escapes may read as something else
                    return fill._replace(text=text)
        return None


@dataclass(frozen=True, eq=False)
class NotatedArguments(_InDocument):
    """A part of an outline, which the tracker takes for a document that has begun."""

    filler: Any
    prefix: Any
    json_filler: Filler
    notation: Notation
    types: ValueTypes

    @classmethod
    def of(cls, nodes: Nodes, notation: Notation) -> NotatedArguments:
        if notation.sorts_keys:
            nodes = [tuple(map(_with_sorted_keys, shapes)) for shapes in nodes]
        filler, types, opened = Filler(nodes, ""), _value_types(nodes), Prefix().feed("{")
        assert opened
        return cls(
            _NotatedFiller(filler), _NotatedPrefix(Transcriber(notation, types), opened), filler, notation, types
        )


def _with_sorted_keys(shape: Shape) -> Shape:
    if not isinstance(shape, Object):
        return shape
    return replace(shape, properties=tuple(sorted(shape.properties, key=lambda each: each.name.lower())))


def _value_types(nodes: Nodes) -> ValueTypes:
    def types_of(numbers: Iterable[int]) -> frozenset[str]:
        return frozenset(name for number in numbers for shape in nodes[number] for name in _type_names(shape))

    objects = [shape for shape in nodes[0] if isinstance(shape, Object)]
    named: dict[str, frozenset[str]] = {}
    for name in {each.name for shape in objects for each in shape.properties}:
        listed = [shape.properties[shape.places[name]].node for shape in objects if name in shape.places]
        unlisted = [
            node for shape in objects if name not in shape.places for keys, node in shape.others if keys.holds(name)
        ]
        named[name] = types_of(listed + unlisted)
    return ValueTypes(named, types_of(node for shape in objects for _, node in shape.others))


def _type_names(shape: Shape) -> list[str]:
    match shape:
        case Word():
            return [shape.text]
        case String():
            return ["string", *(f'"{value}"' for value in shape.values or ())]
        case Number():
            return ["integer" if shape.integer else "number"]
    return ["array" if isinstance(shape, Array) else "object"]
