"""Which files a name means: a path, or a repository on the hub with a type after a colon."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ferrule.core.errors import StartupError

_ON_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*):(\w[\w./-]*)")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_TYPE_AT_END = re.compile(r"[-._](UD-)?(I?Q\d\w*|B?F16|F32|GGUF)$", re.IGNORECASE)
_COMPANIONS = re.compile(r"mmproj|^mtp-", re.IGNORECASE)  # vision towers and draft heads


def is_gguf(name: str) -> bool:
    """A file counts whatever it is called, as Ollama's and the hub cache's have no suffix."""
    path = Path(name).expanduser()
    if path.is_dir():
        return False
    return path.suffix.lower() == ".gguf" or hub_name(name) is not None or _begins_as_gguf(path)


def hub_name(name: str) -> tuple[str, str] | None:
    """The repository and the type."""
    found = None if Path(name).exists() else _ON_HUB.fullmatch(name)
    return (found[1], found[2]) if found else None


def parts_of(filename: str) -> list[str]:
    """Any part of a split model stands for all."""
    found = _PART.fullmatch(filename)
    count = int(found[2]) if found else 0
    if not found or not count:
        return [filename]
    return [f"{found[1]}-{number:05}-of-{count:05}{found[3]}" for number in range(1, count + 1)]


def models_among(filenames: Collection[str], tag: str = "") -> list[str]:
    """The first part of each model, or of those whose name ends in `tag`."""
    ending = re.compile(rf"(^|[-./]|(?<!\d)_){re.escape(tag)}(-\d{{5}}-of-\d{{5}}\.gguf|\.gguf)?$", re.IGNORECASE)
    models = (name for name in filenames if name.lower().endswith(".gguf"))
    models = (name for name in models if not _COMPANIONS.search(PurePosixPath(name).name))
    return sorted({parts_of(name)[0] for name in models if not tag or ending.search(name)})


def choose(repo: str, tag: str, filenames: Collection[str]) -> list[str]:
    """The parts of the one model that the tag means."""
    matches = models_among(filenames, tag)
    if len(matches) > 1:
        raise StartupError(f"{repo} has several {tag} files; put one after the colon: {', '.join(matches)}.")
    if not matches:
        others = ", ".join(models_among(filenames)) or "no GGUF file at all"
        raise StartupError(f"{repo} has no {tag} file; it has {others}.")
    if missing := [part for part in parts_of(matches[0]) if part not in filenames]:
        raise StartupError(f"{repo} lacks {missing[0]}, a part of its {tag} model; choose another type.")
    return parts_of(matches[0])


def model_name(filename: str) -> str:
    """Without the type and the part's number."""
    part = _PART.fullmatch(filename)
    return _TYPE_AT_END.sub("", part[1] if part else PurePosixPath(filename).stem)


def _begins_as_gguf(path: Path) -> bool:
    if not path.is_file():  # opening a pipe would wait for ever
        return False
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError:
        return False
