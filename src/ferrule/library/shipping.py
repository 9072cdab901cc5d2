"""An extractor as it travels to the workers of a cluster, which share no disk with it."""

from __future__ import annotations

import sys
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cachetools import LRUCache

_loaded = LRUCache[str, Any](4)  # since Ray unpickles a function for each of its tasks
_loading = threading.Lock()


@dataclass(frozen=True)
class Shipment:
    """It acts as the extractor, which it loads when it is first used in a process."""

    load: Callable[..., Any]
    files: dict[str, bytes] = field(repr=False)  # of its folder
    settings: dict[str, Any]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, save: Callable[[str], None], load: Callable[..., Any], settings: dict[str, Any]) -> Shipment:
        with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
            save(folder)
            paths = (path for path in Path(folder).rglob("*") if path.is_file())
            return cls(load, {str(path.relative_to(folder)): path.read_bytes() for path in paths}, settings)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._extractor()(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._extractor(), name)

    def _extractor(self) -> Any:
        with _loading:
            if self.id not in _loaded:
                folder = tempfile.TemporaryDirectory(prefix="ferrule-")
                for name, content in self.files.items():
                    Path(folder.name, name).parent.mkdir(exist_ok=True)
                    Path(folder.name, name).write_bytes(content)
                _loaded[self.id] = self.load(folder.name, **self.settings | _workers_cores())
                weakref.finalize(_loaded[self.id], folder.cleanup)
            return _loaded[self.id]


def _workers_cores() -> dict[str, int]:
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and ray.get_runtime_context().get_task_id()):
        return {}
    return {"threads": max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))}
