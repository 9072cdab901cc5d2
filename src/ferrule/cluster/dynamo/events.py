"""Tells Dynamo's router which prefixes this worker has cached."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from ferrule.engine.pages import PrefixLink, Watcher

logger = logging.getLogger("ferrule")


class KvEvents(Watcher):
    """Its methods run on the engine's thread, and only queue an event."""

    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher

    def stored(self, prefix: PrefixLink) -> None:
        parent = _short(prefix.parent) if prefix.parent else None
        self._publish(
            "publish_stored",
            list(prefix.tokens),
            [len(prefix.tokens)],
            [_short(prefix.digest)],
            parent,
            cache_salt=prefix.salt or None,
        )

    def removed(self, digests: Sequence[bytes]) -> None:
        self._publish("publish_removed", list(map(_short, digests)))

    def _publish(self, method: str, *event: object, **options: object) -> None:
        try:
            getattr(self._publisher, method)(*event, **options)
        except Exception:  # routing gets worse, and no answer does
            logger.exception("A KV event was lost.")


def _short(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)
