"""Reads the values of a GGUF header, and names the key that is missing or wrong."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from ferrule.core.errors import StartupError, brief
from ferrule.model.checkpoint import damaged

T = TypeVar("T")


@dataclass(frozen=True)
class Metadata:
    """A key without a default is required."""

    path: Path
    values: Mapping[str, Any]
    prefix: str = ""

    def under(self, section: str) -> Metadata:
        return replace(self, prefix=f"{self.prefix}{section}.")

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(self.prefix + key, default)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            raise self.wrong(key, "a text")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**40:
            raise self.wrong(key, "a positive number")
        return value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value < 2**31:
            raise self.wrong(key, f"a whole number of at least {least}")
        return value

    def items(self, key: str, kind: type[T], length: int | None = None) -> list[T]:
        value = self.get(key)
        if not isinstance(value, list) or (value and type(value[0]) is not kind) or length not in (None, len(value)):
            raise self.wrong(key, f"a list of {length} {kind.__name__}" if length else f"a list of {kind.__name__}")
        return value

    def each_layer(self, key: str, layers: int, default: int | None = None) -> list[int]:
        """Such a key holds a list only if the layers differ."""
        return self.items(key, int, layers) if isinstance(self.get(key), list) else [self.count(key, default)] * layers

    def wrong(self, key: str, needed: str) -> StartupError:
        if self.get(key) is None:
            return damaged(self.path, f"its header lacks {self.prefix}{key}")
        return damaged(self.path, f"its {self.prefix}{key} is {brief(self.get(key))}, where {needed} is needed")

    def unimplemented(self, key: str, advice: str = "use another model") -> StartupError:
        value = brief(self.get(key))
        return StartupError(f"{self.path.name} sets {self.prefix}{key} to {value}, which is not implemented; {advice}.")
