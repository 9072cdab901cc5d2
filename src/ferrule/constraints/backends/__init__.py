"""Grammar engines. A backend compiles in a child process, and the parent loads what it made."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ferrule.core.errors import StartupError, install_hint
from ferrule.model.formats.notations import ValueTypes
from ferrule.model.pieces import Pieces

if TYPE_CHECKING:
    from ferrule.constraints.outline import Outline
    from ferrule.constraints.spec import Narrowing, Spec

# Each backend's module and class here, and the library that it needs.
_MODULES = {
    "guidance": ("guidance", "GuidanceBackend", "llguidance"),
    "xgrammar": ("xgrammar", "XGrammarBackend", "xgrammar"),
    "outlines": ("outlines", "OutlinesBackend", "outlines_core"),
    "lm-format-enforcer": ("format_enforcer", "FormatEnforcerBackend", "lmformatenforcer"),
}


class Matcher(Protocol):
    def mask(self) -> bytes:
        """A bit for each token that may come next, and for end-of-sequence where the text may end."""

    def consume(self, token: int) -> None: ...


@dataclass(frozen=True)
class Translation:
    backend: str
    grammar: Any  # whatever that backend's `load` takes
    outline: Outline | None = None  # if answers can be closed
    narrowings: tuple[Narrowing, ...] = ()
    value_types: dict[str, ValueTypes] = field(default_factory=dict)  # by tool, for a notation other than JSON


class Backend(Protocol):
    def translate(self, spec: Spec) -> Translation: ...

    def load(self, grammar: Any) -> Callable[[], Matcher]: ...


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(_MODULES[name][-1]) is not None


def require_installed(name: str) -> None:
    if name in _MODULES and not is_installed(name):
        raise StartupError(f"The grammar backend {name} is not installed; {install_hint('grammars')}")


def open_backend(name: str, pieces: Pieces) -> Backend:
    module, class_name, _ = _MODULES[name]
    backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)(pieces)
    return backend


def allows(mask: bytes, token: int) -> bool:
    return bool(mask[token // 8] >> token % 8 & 1)


def accepts(matcher: Matcher, tokens: list[int], pieces: Pieces) -> bool:
    """For a fresh matcher."""
    if whole := getattr(matcher, "allows", None):
        return bool(whole([*tokens, pieces.eos_ids[0]]))
    for token in tokens:
        if not allows(matcher.mask(), token):
            return False
        matcher.consume(token)
    return allows(matcher.mask(), pieces.eos_ids[0])


def mask_from(tokens: list[int], size: int) -> bytes:
    mask = bytearray(-(-size // 32) * 4)
    for token in tokens:
        mask[token >> 3] |= 1 << (token & 7)
    return bytes(mask)
