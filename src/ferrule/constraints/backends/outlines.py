"""Outlines: schemas without recursion, regular expressions and choices."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import outlines_core

from ferrule.constraints.backends import Translation, mask_from
from ferrule.constraints.spec import ConstraintError, Spec
from ferrule.model.pieces import Pieces


class OutlinesBackend:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces

    def translate(self, spec: Spec) -> Translation:
        if spec.kind == "json":
            gap = "[ ]?" if spec.whitespace is None else spec.whitespace
            pattern = outlines_core.json_schema.build_regex_from_schema(spec.source, gap)
        elif spec.kind in ("regex", "choice"):
            pattern = spec.value if spec.kind == "regex" else "|".join(map(re.escape, spec.value))
        else:
            raise ConstraintError("grammars, structural tags and tools are not supported")
        tokens = {piece: [token] for piece, token in self._pieces.ordinary_ids.items()}
        return Translation(
            "outlines", outlines_core.Index(pattern, outlines_core.Vocabulary(self._pieces.eos_ids[0], tokens))
        )

    def load(self, grammar: Any) -> Callable[[], _Matcher]:
        return lambda: _Matcher(outlines_core.Guide(grammar), self._pieces.model_size)


class _Matcher:
    def __init__(self, guide: Any, size: int) -> None:
        self._guide, self._size = guide, size

    def mask(self) -> bytes:
        return mask_from(self._guide.get_tokens(), self._size)

    def consume(self, token: int) -> None:
        self._guide.advance(token, return_tokens=False)
