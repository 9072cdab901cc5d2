"""Pairs a prompt's `multi_modal_data` with its `multi_modal_uuids`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ferrule.core.errors import Refusal, brief
from ferrule.core.request import EncoderInput

MOST_ITEMS = 64
_UUID_CHARACTERS = 256


class Item(NamedTuple):
    data: object  # None if the caller expects it to be cached
    uuid: object = None


class Window(NamedTuple):
    """As much of a recording as an encoder reads at once."""

    source: EncoderInput
    seconds: float


def read_items(
    data: Mapping[str, object] | None, uuids: Mapping[str, object] | None, modality: str | None
) -> list[Item]:
    """`modality` is the one that the model reads."""
    given, named = _by_modality(data), _by_modality(uuids)
    if other := [name for name, items in (named | given).items() if items and name != modality]:
        reads = f"only text and {modality}" if modality else "only text"
        raise Refusal("multi_modal_data", f"holds {brief(other[0])}, but this model reads {reads}")
    items, ids = given.get(modality, []), named.get(modality)
    if ids is None and items and uuids:
        raise Refusal("multi_modal_uuids", f"has none for {modality}; give one for each item, or leave it out")
    if ids is not None and len(ids) != len(items):
        raise Refusal("multi_modal_uuids", f"has {len(ids)} entries for {len(items)} items of {modality}")
    return list(map(Item, items, ids or [None] * len(items)))


def check_items(items: list[Item]) -> None:
    if len(items) > MOST_ITEMS:
        raise Refusal("multi_modal_data", f"holds {len(items)} items; the limit is {MOST_ITEMS}")
    for _, uuid in items:
        if uuid is not None and not (isinstance(uuid, str) and 0 < len(uuid) <= _UUID_CHARACTERS):
            raise Refusal(
                "multi_modal_uuids", f"needs texts of 1 to {_UUID_CHARACTERS} characters, but has {brief(uuid)}"
            )


def _by_modality(value: Mapping[str, object] | None) -> dict[str | None, list[Any]]:
    return {name: items if isinstance(items, list) else [items] for name, items in (value or {}).items()}
