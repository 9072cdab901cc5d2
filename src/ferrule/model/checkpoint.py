"""A model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TypeVar

from tokenizers import Tokenizer

from ferrule.core.errors import StartupError, first_line
from ferrule.core.types import Json
from ferrule.model import hub_cache

T = TypeVar("T")

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_OFTEN_ABSENT = ["generation_config.json", "chat_template.jinja"]  # and answers differ without them
_SMALL_FILES = ["config.json", *_OFTEN_ABSENT, _INDEX, "modules.json", "tokenizer.json", "tokenizer_config.json"]
_SMALL_FILES += ["special_tokens_map.json", "chat_template.json", "preprocessor_config.json", "processor_config.json"]
_SMALL_FILES += ["additional_chat_templates/tool_use.jinja"]
_SENTENCE_OPTIONS = ["sentence_bert_config.json", "config_sentence_transformers.json"]
_SENTENCE_FILES = [*_SENTENCE_OPTIONS, "[0-9]_*/config.json", "[0-9]_*/*.safetensors"]
_OLDER_TOKENIZER_FILES = ["added_tokens.json", "vocab.txt", "vocab.json", "merges.txt", "*.model"]
_MODULE_FILES = {"Pooling": ["config.json"], "Dense": ["config.json", _WEIGHTS]}


class Checkpoint:
    """Weights are fetched last, so a model that cannot run costs no large download."""

    is_gguf = needs_cpu_runner = False

    def __init__(self, name: str, files: Sequence[str] = _SMALL_FILES, revision: str | None = None) -> None:
        self.name = name
        self.folder = Path(name).expanduser()
        self._repo = None if self.folder.is_dir() else name
        if self._repo and (self.folder.exists() or not _HUB_NAME.fullmatch(name)):
            raise StartupError(f"{name!r} is not a folder; give a folder that holds {files[0]}, or a hub name.")
        if self._repo and not self._open_cached(revision):
            from ferrule.model import hub

            self.folder = hub.download(name, hub.revision_of(name, revision, files[0]), files)

    @property
    def revision(self) -> str | None:
        """Its commit on the hub."""
        return self.folder.name if self._repo else None

    def complete(self, with_code: bool) -> None:
        """Fetches the small files that a decoder on the CPU does without, if the model has any."""
        if self._repo:
            others = [] if self.find("tokenizer.json") else _OLDER_TOKENIZER_FILES
            self._download([*_SMALL_FILES, *_SENTENCE_FILES, *others, *["*.py"] * with_code], self.folder.name)

    def has_sentence_files(self) -> bool:
        """Whether all that sentence-transformers saves is here, so that the hub need not be asked."""
        listing = self.find("modules.json")
        if listing is None:
            return False
        needed = list(_SENTENCE_OPTIONS)
        for module in parse_json(listing, list):
            kind = str(module.get("type")).rpartition(".")[2] if isinstance(module, dict) else ""
            needed += [f"{module.get('path')}/{name}" for name in _MODULE_FILES.get(kind, ())]
        return all(map(self.find, needed))

    @cached_property
    def config(self) -> Json:
        return parse_json(self.require("config.json"), dict)

    def find(self, filename: str) -> Path | None:
        return self.folder / filename if (self.folder / filename).is_file() else None

    def find_for_certain(self, filename: str) -> Path | None:
        """None only if the model has no such file, and not if the hub's cache merely lacks it."""
        if self._repo and not (
            self.find(filename) or hub_cache.is_known_absent(self._repo, self.folder.name, filename)
        ):
            from ferrule.model import hub

            try:
                hub.revision_of(self._repo, self.folder.name, filename)
            except StartupError as error:
                raise StartupError(f"The hub's cache lacks {filename}, if the model has one. {error}") from error
        return self.find(filename)

    def require(self, filename: str) -> Path:
        path = self.find(filename)
        if path is None:
            raise StartupError(f"{self.name} has no {filename}; use a complete checkpoint in Hugging Face's format.")
        return path

    def optional_json(self, filename: str) -> Json:
        path = self.find(filename)
        return parse_json(path, dict) if path else {}

    def filenames(self) -> list[str]:
        """Of a model on the hub, also those that are not downloaded."""
        if self._repo:
            return hub_cache.listing(self._repo, self.folder.name) or []
        return [path.name for path in self.folder.glob("*")]

    def embedded_tokenizer(self) -> Tokenizer | None:
        """Where it is no file of its own."""
        return None

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """A file of `folder` that has not been downloaded is read from the hub, in ranges."""
        if self._repo and not path.is_file():
            from ferrule.model import hub

            with hub.open_remote(self._repo, self.folder.name, path.relative_to(self.folder).as_posix()) as stream:
                yield stream
            return
        if not path.is_file():
            raise StartupError(f"{path} is not a file; check the path, and that every part of the model is there.")
        try:
            with path.open("rb") as stream:
                yield stream
        except OSError as error:
            raise StartupError(f"{path} cannot be read ({first_line(error)}); check its permissions.") from error

    def weight_files(self) -> list[Path]:
        names = self.weight_names()
        if self._repo and not all(map(self.find, names)):
            self._download(names, revision=self.folder.name)
        return [self.require(name) for name in names]

    def weight_names(self) -> list[str]:
        shards = None if self.find(_WEIGHTS) else self.optional_json(_INDEX).get("weight_map")
        return sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else [_WEIGHTS]

    def _open_cached(self, revision: str | None) -> bool:
        """A model that is whole in the hub's cache starts without the network."""
        if not self._find_in_cache(revision, ["config.json", "tokenizer.json", "tokenizer_config.json"]):
            return False
        folder = self.folder
        lacking = [name for name in _OFTEN_ABSENT if not self.find(name)]
        if lacking := [name for name in lacking if not hub_cache.is_known_absent(self.name, folder.name, name)]:
            try:
                self._download(_SMALL_FILES, folder.name)  # without a network, it fails only if one is known to exist
            except StartupError as error:
                raise StartupError(f"The hub's cache lacks {' and '.join(lacking)}. {error}") from error
        return True

    def _find_in_cache(self, revision: str | None, files: Sequence[str]) -> bool:
        """Whether it has these files and the weights."""
        if not (folder := hub_cache.snapshot(self.name, revision)):
            return False
        self.folder = folder
        return all(map(self.find, [*files, *self.weight_names()]))

    def _download(self, filenames: list[str], revision: str | None = None) -> Path:
        from ferrule.model import hub

        return hub.download(str(self._repo), revision, filenames)


def parse_json(path: Path, kind: type[T]) -> T:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(path, first_line(error)) from error
    if not isinstance(content, kind):
        raise damaged(path, f"it is not a JSON {'object' if kind is dict else 'list'}")
    return content


def damaged(path: Path, why: str) -> StartupError:
    return StartupError(f"{path} is damaged ({why}); delete {path.resolve()} and download it again.")
