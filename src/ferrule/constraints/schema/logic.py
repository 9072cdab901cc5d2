"""Turns claims about a value into the options that make them true: references, combinations and negation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ferrule.constraints.regex.search import shortest
from ferrule.constraints.regex.terms import ANY, CHARACTER, Term, any_literal, both, either, negate, repeat
from ferrule.constraints.schema.decimals import as_numbers
from ferrule.constraints.schema.discriminators import with_tags_required
from ferrule.constraints.schema.keywords import KEYWORDS, NEVER_BROKEN_LOSS
from ferrule.constraints.schema.numbers import Number
from ferrule.constraints.schema.parts import conjuncts
from ferrule.constraints.schema.places import Place, reads_nullable, walk
from ferrule.constraints.schema.rules import (
    EVERYTHING,
    ArrayRules,
    Claim,
    Claims,
    ItemRule,
    KeyRule,
    ObjectRules,
    Option,
    if_of_its_type,
    meet,
)
from ferrule.constraints.schema.shapes import NULL, String
from ferrule.constraints.spec import Narrowing
from ferrule.core.quote import KEYWORD as QUOTE

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
# Through these, a member can count as evaluated by an alternative other than the one being written.
_EVALUATORS = frozenset({*_REFERENCES, *_DEPENDENCIES, "allOf", "anyOf", "oneOf", "if", "contains"})
# These come last, since what they must rule out depends on what the other keywords have left.
_LATE = ("oneOf", "not", "if", *_DEPENDENCIES, *_UNEVALUATED)
ASSERTIONS = frozenset({*KEYWORDS, *_REFERENCES, "allOf", "anyOf", *_LATE})

_MOST_OPTIONS = 64  # that multiplying alternatives may yield
_MOST_WAYS_TO_DIFFER = 8
_LOOKAHEAD_DEPTH = 2

_Losses = dict[Narrowing, None]


class Circular(Exception):
    """A subschema's options are needed to work out themselves."""


class Logic:
    def __init__(self, root: Place, for_pydantic: bool, quotable: tuple[str, ...] | None) -> None:
        self.quotable = quotable
        self.for_pydantic = for_pydantic
        self.narrowings: _Losses = {}
        self._root = root
        self._never = (Claim(id(False), True, root.made_up(False)),)
        self._known: dict[Claims, tuple[list[Option], _Losses]] = {}
        self._kept_alive: list[Place] = []  # claims go by `id`
        self._open: set[Claim] = set()
        self._depth = 0

    def never(self) -> Claims:
        return self._never

    def claim(self, place: Place, holds: bool = True) -> Claims:
        if place.schema is False:
            return self._never if holds else ()
        if place.schema is True or ASSERTIONS.isdisjoint(place.schema):
            return () if holds else self._never
        self._kept_alive.append(place)
        return (Claim(id(place.schema), holds, place),)

    def note(self, place: Place, keyword: str, loss: str) -> None:
        self.narrowings[Narrowing(place.pointer, keyword, loss)] = None

    @contextmanager
    def _aside(self) -> Iterator[_Losses]:
        """Holds notes back, for work whose result may not be used."""
        outer, self.narrowings = self.narrowings, {}
        try:
            yield self.narrowings
        finally:
            self.narrowings = outer

    def is_nullable(self, place: Place) -> bool:
        return place.schema.get("nullable") is True and reads_nullable(self._root.schema)

    def strings(self, claims: Claims) -> Term:
        if any(isinstance(each, String) and each.within is not None for each in self.options(claims)):
            raise claims[0].place.error("x-quote", "cannot apply to the names of properties")
        return either(
            *(
                both(each.term, repeat(CHARACTER, each.least, each.most))
                if each.values is None
                else any_literal(each.values)
                for each in self.options(claims)
                if isinstance(each, String)
            )
        )

    def options(self, claims: Claims) -> list[Option]:
        if claims not in self._known:
            with self._aside() as losses:
                self._known[claims] = self._work_out(claims), losses
        options, losses = self._known[claims]
        self.narrowings |= losses
        return options

    def _work_out(self, claims: Claims) -> list[Option]:
        if not claims or self._never[0] in claims:
            return [] if claims else list(EVERYTHING)
        *earlier, last = claims
        if earlier:
            if replace(last, holds=not last.holds) in earlier:
                return []
            if last.holds:
                return self._meet(self.options(tuple(earlier)), self.options((last,)), last.place, "allOf")
            return self._differ(self.options(tuple(earlier)), last.place, last.place, "allOf")
        if last in self._open:
            raise Circular(last.place)
        self._open.add(last)
        try:
            nulls = [NULL] * self.is_nullable(last.place)
            if last.holds:
                return _tidy([*self._satisfying(last.place), *nulls])
            return _tidy(_unannotated(option) for option in self._breaking(last.place) if option not in nulls)
        finally:
            self._open.remove(last)

    def _of(self, place: Place, holds: bool = True) -> list[Option]:
        return self.options(self.claim(place, holds))

    def _keywords(self, place: Place) -> list[str]:
        if "$ref" in place.schema and place.ignores_ref_siblings:
            return ["$ref"]
        early = [keyword for keyword in place.schema if keyword in ASSERTIONS and keyword not in _LATE]
        return sorted(early, key=lambda keyword: keyword != "type") + [each for each in _LATE if each in place.schema]

    def _satisfying(self, place: Place) -> list[Option]:
        options = list(EVERYTHING)
        for keyword in self._keywords(place):
            if not (place.enforces(keyword) or keyword == QUOTE or _is_modifier(place, keyword)):
                self.note(place, keyword, "it is enforced, though this version of JSON Schema lacks it")
            if keyword in KEYWORDS:
                options = self._meet(options, KEYWORDS[keyword](self, place, keyword, True), place, keyword)
            else:
                options = self._apply(options, place, keyword)
        if place.schema.get("nullable") is True and not self.is_nullable(place) and NULL not in options:
            self.note(place, "nullable", 'it is ignored, since $schema names JSON Schema; add "null" to the type')
        return options

    def _apply(self, options: list[Option], place: Place, keyword: str) -> list[Option]:
        if keyword in _REFERENCES:
            return self._meet(options, self._of(self._target(place, keyword)), place, keyword)
        if keyword == "allOf":
            for branch in place.children(keyword):
                options = self._meet(options, self._of(branch), place, keyword)
            return options
        if keyword == "anyOf":
            branches = self._branches(place, keyword)
            branches = as_numbers(self, place, branches) if self.for_pydantic else branches
            return self._meet(options, _tidy(option for branch in branches for option in branch), place, keyword)
        if keyword == "oneOf":
            return self._exactly_one(options, place)
        if keyword == "not":
            return self._differ(options, place.child(keyword), place, keyword)
        if keyword == "if":
            return self._conditional(options, place, True)
        if keyword in _DEPENDENCIES:
            for name in place.get(keyword, dict):
                present = self._meet([ObjectRules(required=(name,))], self._needs(place, keyword, name), place, keyword)
                options = self._meet(
                    options, if_of_its_type(ObjectRules({name: self._never}), *present), place, keyword
                )
            return options
        if not _EVALUATORS.isdisjoint(place.schema):
            self.note(place, keyword, "it is met against one alternative at a time")
        claims = self.claim(_for_unevaluated(place, keyword))
        return [_with_unevaluated(option, keyword, claims) for option in options]

    def _branches(self, place: Place, keyword: str) -> list[list[Option]]:
        branches = [self._of(branch) for branch in place.children(keyword)]
        return with_tags_required(self, place, keyword, branches) if self.for_pydantic else branches

    def _breaking(self, place: Place) -> Iterator[Option]:
        """Cheap ways first: a missing key costs fewer documents than a wrong value."""
        for keyword in sorted(filter(place.enforces, self._keywords(place)), key=lambda each: each != "required"):
            if keyword in KEYWORDS:
                yield from KEYWORDS[keyword](self, place, keyword, False)
            elif keyword in _REFERENCES:
                yield from self._of(self._target(place, keyword), False)
            elif keyword == "allOf":
                yield from (option for branch in place.children(keyword) for option in self._of(branch, False))
            elif keyword in ("anyOf", "oneOf"):
                if keyword == "oneOf":
                    self.note(place, keyword, "a value that breaks it matches no branch, and never several")
                yield from self._none_of(list(EVERYTHING), place.children(keyword), place, keyword)
            elif keyword == "not":
                yield from self._of(place.child(keyword))
            elif keyword == "if":
                yield from self._conditional(list(EVERYTHING), place, False)
            elif keyword in _DEPENDENCIES:
                for name in place.get(keyword, dict):
                    lacking = self._needs(place, keyword, name, False)
                    yield from self._meet([ObjectRules(required=(name,))], lacking, place, keyword)
            else:
                self.note(place, keyword, NEVER_BROKEN_LOSS)

    def _target(self, place: Place, keyword: str) -> Place:
        if keyword != "$ref":
            anchor = keyword.replace("Ref", "Anchor")
            wanted = True if keyword == "$recursiveRef" else place.get(keyword, str).partition("#")[2]
            if sum(each.get(anchor) == wanted for _, each in walk(self._root.schema)) > 1:
                raise place.error(keyword, "can mean several schemas; use $ref")
        return place.follow(keyword)

    def _needs(self, place: Place, keyword: str, name: str, holds: bool = True) -> list[Option]:
        value = place.schema[keyword][name]
        if isinstance(value, dict | bool):
            return self._of(place.child(keyword, name), holds)
        return self._of(place.made_up({"required": list(place.names(keyword, value))}), holds)

    def _exactly_one(self, options: list[Option], place: Place) -> list[Option]:
        branches, result = place.children("oneOf"), []
        for index, branch in enumerate(self._branches(place, "oneOf")):
            own = self._meet(options, branch, place, "oneOf")
            result += self._none_of(own, branches[:index] + branches[index + 1 :], place, "oneOf")
        return _tidy(result)

    def _none_of(self, options: list[Option], branches: list[Place], place: Place, keyword: str) -> list[Option]:
        for branch in branches:
            options = self._differ(options, branch, place, keyword)
        return options

    def _conditional(self, options: list[Option], place: Place, holds: bool) -> list[Option]:
        result, condition = [], place.child("if")
        met = self._meet(options, self._of(condition), place, "if")
        for outcome, side in (("then", met), ("else", self._differ(options, condition, place, "if"))):
            if outcome in place.schema:
                result += self._meet(side, self._of(place.child(outcome), holds), place, outcome)
            elif holds:
                result += side
        return _tidy(result)

    def _meet(self, these: list[Option], those: list[Option], place: Place, keyword: str) -> list[Option]:
        met = _tidy(option for a in these for b in those for option in self._both(a, b))
        return self._at_most(max(_MOST_OPTIONS, len(these), len(those)), met, place, keyword)

    def _differ(self, options: list[Option], broken: Place, place: Place, keyword: str) -> list[Option]:
        """Meets options with the ways to break a schema. One way is enough where it costs an option nothing."""
        with self._aside() as ways_left_out:
            ways = self._of(broken, False)
        result: list[Option] = []
        for option in options:
            met: list[Option] = []
            free = None
            with self._aside() as losses:
                for each in (each for way in ways for each in self._both(option, way)):
                    if self._loses_nothing(option, each):
                        free = each
                        break
                    met.append(each)
            if free is None:
                self.narrowings |= ways_left_out | losses
            result += self._at_most(_MOST_WAYS_TO_DIFFER, met, place, keyword) if free is None else [free]
        return self._at_most(max(_MOST_OPTIONS // 2, len(options)), _tidy(result), place, keyword)

    def _at_most(self, count: int, options: list[Option], place: Place, keyword: str) -> list[Option]:
        if len(options) <= count:
            return options
        self.note(place, keyword, "it has too many combinations, so some are left out")
        scalars_first = sorted(options, key=lambda option: isinstance(option, ArrayRules | ObjectRules))
        return scalars_first[:count]

    def _both(self, a: Option, b: Option) -> list[Option]:
        met = meet(a, b)
        if isinstance(met, ObjectRules):
            return [each for each in _witnessed(met) if not self._impossible(map(each.claims_for, each.required))]
        if isinstance(met, ArrayRules) and self._impossible(map(met.claims_at, range(min(met.least, 8)))):
            return []
        return [] if met is None else [met]

    def _peek(self, claims: Claims) -> list[Option] | None:
        """A member's options, if they can be had without going round in circles."""
        is_at_hand = claims in self._known or not claims or self._never[0] in claims
        if self._depth >= _LOOKAHEAD_DEPTH and not is_at_hand:
            return None
        self._depth += 1
        try:
            with self._aside():
                return self.options(claims)
        except Circular:
            return None
        finally:
            self._depth -= 1

    def _impossible(self, members: Iterable[Claims]) -> bool:
        # One claim alone is left for later, where an error can name it.
        empty = next((claims for claims in members if len(claims) > 1 and self._peek(claims) == []), None)
        return empty is not None and not self.options(empty)  # which notes what was left out on the way

    def _loses_nothing(self, before: Option, after: Option) -> bool:
        if not isinstance(before, ObjectRules) or not isinstance(after, ObjectRules):
            return before == after
        if replace(after, named=before.named) != before:
            return False
        is_closed = self.for_pydantic and bool(before.listed) and not before.patterns
        return all(
            (is_closed and name not in before.named and name not in before.required)
            or (self._peek(before.claims_for(name)) == self._peek(after.claims_for(name)) is not None)
            for name, claims in after.named.items()
            if claims != before.named.get(name)
        )


def _is_modifier(place: Place, keyword: str) -> bool:
    """Draft 4's `exclusiveMinimum: true`, which is read with its bound."""
    return keyword.startswith("exclusive") and isinstance(place.schema[keyword], bool)


def _witnessed(option: ObjectRules) -> list[ObjectRules]:
    """Picks a member to break another schema's `additionalProperties`, once this one has keys to pick from."""
    if not option.witnesses or (option.listed is None and not option.required):
        return [option]
    rule, rest = option.witnesses[0], replace(option, witnesses=option.witnesses[1:])
    names = dict.fromkeys([*option.required, *(option.listed or ())])
    fitting = [name for name in names if name not in rule.spared and rule.keys.matches(name)]
    picked = (rest.meet(ObjectRules({name: rule.claims}, required=(name,))) for name in fitting)
    return [each for chosen in picked if chosen for each in _witnessed(chosen)]


def with_made_up_witnesses(option: ObjectRules) -> ObjectRules | None:
    result: ObjectRules | None = replace(option, witnesses=())
    for rule in option.witnesses:
        name = shortest(both(rule.keys, negate(any_literal(rule.spared))), 1)
        if result is None or name is None:
            return None
        result = result.meet(ObjectRules({name: rule.claims}, required=(name,)))
    return result


def _for_unevaluated(place: Place, keyword: str) -> Place:
    """What such a member must satisfy. Since 2020, an item that matches `contains` counts as evaluated."""
    own, parts = place.child(keyword), conjuncts(place) if keyword == "unevaluatedItems" else []
    matches = [each.schema["contains"] for each in parts if "contains" in each.schema and each.enforces("prefixItems")]
    return own.made_up({"anyOf": [own.schema, *matches]}) if matches and place.enforces("prefixItems") else own


def _with_unevaluated(option: Option, keyword: str, claims: Claims) -> Option:
    if isinstance(option, ObjectRules) and keyword == "unevaluatedProperties":
        rule = KeyRule(negate(either(*option.patterns)), frozenset(option.listed or ()), claims)
        return replace(option, rules=(*option.rules, rule), patterns=(ANY,))
    if isinstance(option, ArrayRules) and keyword == "unevaluatedItems" and option.evaluated < math.inf:
        items = ItemRule(int(option.evaluated), math.inf, claims)
        return replace(option, rules=(*option.rules, items), evaluated=math.inf)
    return option


def _unannotated(option: Option) -> Option:
    """What a failing schema says of a member does not count as evaluating it."""
    if isinstance(option, ObjectRules):
        return replace(option, listed=None, patterns=())
    return replace(option, evaluated=0) if isinstance(option, ArrayRules) else option


def _tidy(options: Iterable[Option]) -> list[Option]:
    """Without repeats, and with all constants of a type in one option."""
    result: list[Option] = []
    constants: dict[Any, dict[Any, None]] = {}
    for option in options:
        if isinstance(option, String | Number) and option.values is not None:
            kind = Number(option.integer) if isinstance(option, Number) else String()
            constants.setdefault(kind, {}).update(dict.fromkeys(option.values))
        elif option not in result:
            result.append(option)
    return result + [replace(kind, values=tuple(values)) for kind, values in constants.items() if values]
