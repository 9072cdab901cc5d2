"""From a GGUF architecture to the config and the tensors of its family. Each module here lists its own in READERS."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from ferrule.core.errors import StartupError, brief
from ferrule.model.gguf.contents import Contents, Translation


@cache
def readers() -> dict[str, Callable[[Contents], Translation]]:
    modules = [importlib.import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {name: reader for module in modules for name, reader in module.READERS.items()}


def translate(contents: Contents) -> Translation:
    if contents.architecture not in readers():
        raise StartupError(
            f"{contents.metadata.path.name} has the architecture {brief(contents.architecture)}, which is not read "
            f"from GGUF; use the model's safetensors, or one of {', '.join(sorted(readers()))}."
        )
    return readers()[contents.architecture](contents)
