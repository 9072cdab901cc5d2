"""Brings the folder of an earlier release up to date as it is read. Nothing else knows the earlier formats."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ferrule.core.types import Json
from ferrule.extraction.components.tags import TagSet
from ferrule.extraction.task import Task


def from_format_1(manifest: Json, tensors: Mapping[str, np.ndarray]) -> Json:
    """It had a head for each field of labels, perhaps a tagger, and an adapter for all fields without a head."""

    def trained(prefix: object) -> Json:
        return {"encoder": manifest["encoder"]} | {part: tensors[f"{prefix}.{part}"] for part in ("vectors", "weights")}

    heads, tagged = manifest["heads"], manifest.get("tagged_fields", [])
    components = [
        {"kind": "labels", "fields": [name], **head, **trained(index)}
        for index, (name, head) in enumerate(heads.items())
    ]
    if tagged:
        slots = [(name, None) for name in tagged]
        components.append({"kind": "spans", "fields": tagged, "slots": slots, **trained("tagger")})
    if manifest["has_adapter"]:
        written = [name for name in Task(manifest["record_schema"]).record.fields if name not in heads]
        generator = {"kind": "generator", "fields": written, "system": manifest["prompt"], "may_think": False}
        components.append(generator | {"is_sparse": True, "has_unique_quotes": manifest["has_unique_quotes"]})
    fitted = {"components": components, "calibration": manifest.get("calibration")}
    return manifest | {"fitted": fitted, "quotes_dates": False}


def with_tag_sets(manifest: Json) -> Json:
    """Before format 3, a slot was a field and perhaps a key, and all lists shared the output that opens an item."""
    fields = Task(manifest["record_schema"]).record.fields
    for tagger in (each for each in manifest["fitted"]["components"] if each["kind"] == "spans"):
        shapes = {name: fields[name].shape for name, _ in tagger.pop("slots")}
        habits = {name: tagger.pop(name, False) for name in ("has_unique_quotes", "keeps_compounds")}
        tags = TagSet(slots=tuple(slot for name, own in shapes.items() if own for slot in own.slots((name,))), **habits)
        if tagger.pop("has_items", False):
            tagger["weights"] = np.pad(tagger["weights"], [(0, 0), (0, len(tags.lists) - 1)], "edge")
        tagger["tags"] = tags.model_dump()
    return manifest


def without_weighed_fields(components: list[Json]) -> list[Json]:
    """A generator of format 2 or 3 may list fields of labels, each of which is now a component before it."""
    weighed = [name for each in components for name in each.pop("weighed_fields", ())]
    place = next((index for index, each in enumerate(components) if each["kind"] == "generator"), 0)
    return [*components[:place], *({"kind": "label_names", "fields": [name]} for name in weighed), *components[place:]]
