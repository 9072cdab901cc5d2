"""From a schema to numbered nodes, every one of which has a finite document."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.terms import ANY, Term, any_literal, both, either, negate
from ferrule.constraints.schema.filler import Filler
from ferrule.constraints.schema.logic import ASSERTIONS, Circular, Logic, with_made_up_witnesses
from ferrule.constraints.schema.places import Place, SchemaError
from ferrule.constraints.schema.rules import ArrayRules, Claim, Claims, ObjectRules, Option, joined
from ferrule.constraints.schema.shapes import NULL, Array, Nodes, Object, Property, Shape, String
from ferrule.constraints.spec import Narrowing

_MOST_NODES = 20_000
_MOST_KEY_CLASSES = 32
_MOST_FILLER = 200_000  # items or characters; no context holds more


@dataclass(frozen=True)
class Narrowed:
    filler: Filler
    narrowings: tuple[Narrowing, ...]


class _NoDocument(SchemaError):
    pass


def narrow(
    schema: object, for_pydantic: bool, space: str, quotable: tuple[str, ...] | None = None, is_call: bool = False
) -> Narrowed:
    """`for_pydantic` turns on the defaults that suit its models. `space` follows each comma and colon.

    `is_call` says that the document is a tool's arguments, where `properties: {}` is how to say that there are none.
    """
    try:
        return _Builder(schema, for_pydantic, quotable, is_call).build(space)
    except _NoDocument:
        if not for_pydantic:
            raise
    return _Builder(schema, False, quotable, is_call).build(space)


class _Builder:
    def __init__(self, schema: object, for_pydantic: bool, quotable: tuple[str, ...] | None, is_call: bool) -> None:
        self._root = Place.root(schema)
        self._is_call = is_call
        self._logic = Logic(self._root, for_pydantic, quotable)
        self._numbers: dict[Claims, int] = {}
        self._claims: list[Claims] = []

    def build(self, space: str) -> Narrowed:
        nodes: Nodes = []
        self._node(self._logic.claim(self._root))
        try:
            while len(nodes) < len(self._claims):
                nodes.append(self._shapes(len(nodes)))
        except Circular as circle:
            raise circle.args[0].error("$ref", "leads back to itself before any value is read") from None
        filler = Filler(nodes, space)
        if filler.shortest[0] is None:
            raise self._why_empty(filler)
        live = [self._live_shapes(node, filler) for node in range(len(nodes))]
        return Narrowed(Filler(live, space), tuple(self._logic.narrowings))

    def _node(self, claims: Claims) -> int:
        claims = joined(*map(self._past_references, claims))
        if claims not in self._numbers:
            if len(self._claims) == _MOST_NODES:
                raise SchemaError(f"it has more than {_MOST_NODES} distinct parts once its combinations are worked out")
            self._numbers[claims] = len(self._claims)
            self._claims.append(claims)
        return self._numbers[claims]

    def _past_references(self, claim: Claim) -> Claims:
        """Every use of a definition shares one node."""
        schema = claim.place.schema
        if isinstance(schema, dict) and ASSERTIONS.intersection(schema) == {"$ref"} and "nullable" not in schema:
            return self._logic.claim(claim.place.follow("$ref"), claim.holds)
        return (claim,)

    def _shapes(self, node: int) -> tuple[Shape, ...]:
        options, is_arguments = self._logic.options(self._claims[node]), self._is_call and node == 0
        if is_arguments and self._claims[node] and self._logic.is_nullable(self._root):
            options = [option for option in options if option is not NULL]
        shapes = (self._shape(option, self._claims[node], is_arguments) for option in options)
        return tuple(shape for shape in shapes if shape and getattr(shape, "least", 0) <= _MOST_FILLER)

    def _shape(self, option: Option, claims: Claims, is_arguments: bool) -> Shape | None:
        if isinstance(option, ArrayRules):
            length = min(option.prefix_length, _MOST_FILLER)
            nodes = [self._node(option.claims_at(index)) for index in range(length + 1)]
            most = option.most if length == option.prefix_length else length
            return Array(tuple(nodes[:-1]), nodes[-1], option.least, most, option.unique)
        if isinstance(option, ObjectRules):
            rules = with_made_up_witnesses(option)
            return self._object(rules, claims, is_arguments) if rules else None
        return option

    def _object(self, rules: ObjectRules, own_claims: Claims, is_arguments: bool) -> Object:
        spared = sorted(name for rule in rules.rules for name in rule.spared)
        names, required = (
            dict.fromkeys([*(rules.listed or ()), *rules.required, *rules.named, *spared]),
            {*rules.required},
        )
        properties = tuple(Property(name, self._node(rules.claims_for(name)), name in required) for name in names)
        lists_keys = bool(rules.listed) or (rules.listed is not None and is_arguments)
        further = ANY
        if self._logic.for_pydantic and lists_keys and rules.least <= len(names):
            further = either(*rules.patterns)
            if further is not ANY and rules.listed_at:
                loss = "only the listed keys are written; set additionalProperties to say whether others may be"
                self._logic.note(rules.listed_at, "properties", loss)
        classes: list[tuple[Term, Claims]] = [(further, ())]
        for rule in rules.rules:
            inside = [(both(keys, rule.keys), joined(claims, rule.claims)) for keys, claims in classes]
            outside = [(both(keys, negate(rule.keys)), claims) for keys, claims in classes]
            possible = (each for each in outside + inside if self._logic.never()[0] not in each[1])
            classes = [each for each in possible if shortest(each[0]) is not None]
            if len(classes) > _MOST_KEY_CLASSES:
                self._logic.note(
                    own_claims[0].place, "patternProperties", "too many patterns overlap, so some keys are left out"
                )
                del classes[_MOST_KEY_CLASSES:]
        others = [(both(keys, negate(any_literal(names))), claims) for keys, claims in classes]
        usable = tuple((String(keys), self._node(claims)) for keys, claims in others if shortest(keys) is not None)
        return Object(properties, usable, rules.least, rules.most)

    def _why_empty(self, filler: Filler) -> SchemaError:
        """Follows required members down to the part that no value satisfies."""
        node, seen = 0, set()
        while node not in seen:
            seen.add(node)
            blocking = [each for shape in filler.nodes[node] for each in _needed(shape) if not filler.shortest[each]]
            named = [each for each in blocking if self._claims[each] != self._logic.never()]
            if not named:
                place = self._claims[node][0].place
                keywords = [each for each in place.schema if each in ASSERTIONS] if place.schema else ["false"]
                lack = "span of the user's text" if "x-quote" in keywords else "value that can be written"
                return self._refusal(place, ", ".join(keywords), f"allows no {lack}")
            node = named[0]
        return self._refusal(self._claims[node][0].place, "$ref", "requires itself, so no document is finite")

    def _refusal(self, place: Place, keyword: str, what: str) -> _NoDocument:
        """The fault may lie in a narrowing and not in the schema, so the nearest are named."""
        nearest = sorted(self._logic.narrowings, key=lambda each: not each.pointer.startswith(place.pointer))
        named = (f". Narrowed {each.keyword} at #{each.pointer[-200:]}: {each.loss}" for each in nearest[:2])
        return _NoDocument(f"{place.error(keyword, what)}{''.join(named)}")

    def _live_shapes(self, node: int, filler: Filler) -> tuple[Shape, ...]:
        """Those for which a value was found. The search is bounded, so the others may have values too."""
        live, claims = [], self._claims[node]
        for shape in filler.nodes[node]:
            if filler.can_fill(shape):
                live.append(_pruned(shape, filler))
            elif all(filler.shortest[each] for each in _needed(shape)):  # otherwise that member has the note
                self._note_unwritten(claims[0].place, "no value was found for one of its cases, which is never written")
        if not filler.nodes[node] and len(claims) == 1 and claims[0].holds and claims[0].place.schema:
            self._note_unwritten(claims[0].place, "no value was found for this part, so it is never written")
        return tuple(live)

    def _note_unwritten(self, place: Place, loss: str) -> None:
        self._logic.note(place, next((each for each in place.schema if each in ASSERTIONS - {"type"}), "type"), loss)


def _needed(shape: Shape) -> list[int]:
    if isinstance(shape, Object):
        return [each.node for each in shape.properties if each.required]
    if isinstance(shape, Array):
        return [node for node in (*shape.prefix, shape.rest)[: shape.least] if node is not None]
    return []


def _pruned(shape: Shape, filler: Filler) -> Shape:
    if isinstance(shape, Object):
        properties = tuple(each for each in shape.properties if filler.shortest[each.node])
        return replace(shape, properties=properties, others=tuple(x for x in shape.others if filler.shortest[x[1]]))
    if isinstance(shape, Array):
        for index, node in enumerate((*shape.prefix, shape.rest)):
            if node is None or not filler.shortest[node] or index == shape.most:
                return replace(shape, prefix=shape.prefix[:index], rest=None, most=index)
    return shape
