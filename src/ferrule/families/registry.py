"""Finds the families: each module in this folder that defines FAMILY."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from ferrule.core.types import Json
from ferrule.families.blocks.config import architecture_name
from ferrule.families.protocol import Architecture, EncoderArchitecture, Family, Unimplemented


@cache
def families() -> dict[str, Family]:
    found = pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}.")
    modules = [importlib.import_module(each.name) for each in found]
    return {name: module.FAMILY for module in modules if hasattr(module, "FAMILY") for name in module.FAMILY.names}


def read_architecture(config: Json) -> Architecture | EncoderArchitecture:
    name = architecture_name(config)
    if name not in families():
        raise Unimplemented(f"The CPU runner lacks the architecture {name}")
    return families()[name].read(config)
