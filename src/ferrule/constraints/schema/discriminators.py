"""The tag of a union: a constant property that tells its branches apart. Pydantic needs it even if it has a default."""

from __future__ import annotations

import json
from collections import defaultdict

from ferrule.constraints.schema.keywords import Context
from ferrule.constraints.schema.places import Place
from ferrule.constraints.schema.rules import ObjectRules, Option


def with_tags_required(
    context: Context, place: Place, keyword: str, branches: list[list[Option]]
) -> list[list[Option]]:
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for option in (option for branch in branches for option in branch):
        for name, constant in _constants(option).items():
            seen[name].add(constant)

    def tagged(option: Option) -> Option:
        if not isinstance(option, ObjectRules):
            return option
        tags = tuple(name for name in _constants(option) if len(seen[name]) > 1 and name not in option.required)
        for name in tags:
            context.note(place, keyword, f"the tag {json.dumps(name, ensure_ascii=False)} is always written")
        return (option.meet(ObjectRules(required=tags)) or option) if tags else option

    return [[tagged(option) for option in branch] for branch in branches]


def _constants(option: Option) -> dict[str, str]:
    named = option.named if isinstance(option, ObjectRules) else {}
    return {
        name: json.dumps(claim.place.schema["const"])
        for name, claims in named.items()
        for claim in claims
        if claim.holds and isinstance(claim.place.schema, dict) and "const" in claim.place.schema
    }
