"""The LoRA adapters that requests may name."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from ferrule.core.errors import NotFound, Refusal, StartupError, brief
from ferrule.core.params import LoRARequest
from ferrule.core.request import Adapter
from ferrule.core.settings import Settings
from ferrule.model.abilities import AdapterHost
from ferrule.model.peft import FILES, read_adapter

_UNNAMED_KEPT = 16


class Adapters:
    """Any thread may use it. `named` is replaced and never changed, so readers need no lock."""

    def __init__(self, host: AdapterHost | None, base_names: Collection[str], settings: Settings) -> None:
        if settings.enable_lora and host is None:
            raise StartupError("--enable-lora needs a model that is a decoder alone; leave it out.")
        self.named: dict[str, Adapter] = {}
        self._host = host if settings.enable_lora else None
        self._base_names, self._settings = base_names, settings
        self._changing = threading.Lock()
        self._read_once = lru_cache(_UNNAMED_KEPT)(lambda name, path, stamp: self._read(name, path, "lora_request"))
        for name, path in settings.lora_modules.items():
            try:
                self.load(name, str(path))
            except Refusal as refusal:
                raise StartupError(f"--lora-modules {name} {refusal.reason}") from None

    @property
    def is_enabled(self) -> bool:
        return self._host is not None

    def find(self, wanted: Adapter | LoRARequest | str | None) -> Adapter | None:
        """By a loaded adapter's name or path. Only the Python API can make one load."""
        if wanted is None or isinstance(wanted, Adapter):
            return wanted
        self._require_enabled("model")
        if isinstance(wanted, LoRARequest):
            path = str(wanted.lora_path)
            with self._changing:
                return self._read_once(wanted.lora_name, path, _stamp(path))
        named = self.named
        found = [each for each in named.values() if each.name == wanted] or [
            each for each in named.values() if each.path == wanted
        ]
        if not found:
            raise NotFound("model", f"names an adapter that is not loaded: {brief(wanted)}")
        return found[0]

    def load(self, name: str, path: str, replace: bool = False) -> None:
        self._require_enabled("lora_name")
        with self._changing:
            if name == self._settings.name or (name in self.named and not replace):
                raise Refusal("lora_name", f"is taken: {brief(name)}; choose another, or set load_inplace")
            self.named = self.named | {name: self._read(name, path, "lora_path")}

    def unload(self, name: str) -> None:
        self._require_enabled("lora_name")
        with self._changing:
            if name not in self.named:
                raise NotFound("lora_name", f"is not loaded: {brief(name)}")
            self.named = {other: adapter for other, adapter in self.named.items() if other != name}

    def _require_enabled(self, param: str) -> None:
        if not self.is_enabled:
            raise Refusal(param, "asks for a LoRA adapter, and this server runs without --enable-lora")

    def _read(self, name: str, path: str, param: str) -> Adapter:
        assert self._host
        try:
            return read_adapter(name, path, self._host, self._base_names, self._settings.max_lora_rank)
        except (StartupError, OSError, ValueError) as error:
            raise Refusal(param, f"cannot be loaded: {error}") from None


def _stamp(folder: str) -> tuple[int, ...]:
    """Changes when training writes the adapter again."""
    files = (Path(folder).expanduser() / name for name in FILES)
    return tuple(path.stat().st_ctime_ns for path in files if os.path.isfile(path))
