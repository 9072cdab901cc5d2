"""A model's files, in a folder or on the Hugging Face hub."""

from __future__ import annotations

import gc
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ferrule.core.errors import StartupError, first_line
from ferrule.core.types import Json

T = TypeVar("T")

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = ["config.json", "generation_config.json", "chat_template.jinja", _INDEX]
_SMALL_FILES += ["modules.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_SENTENCE_OPTIONS = ["sentence_bert_config.json", "config_sentence_transformers.json"]
# What Transformers and sentence-transformers read besides.
_OTHER_FILES = ["preprocessor_config.json", "processor_config.json", "chat_template.json", "added_tokens.json"]
_OTHER_FILES += ["vocab.txt", "vocab.json", "merges.txt", "*.model", "[0-9]_*/config.json", "[0-9]_*/*.safetensors"]
_OTHER_FILES += _SENTENCE_OPTIONS
_MODULE_FILES = {"Pooling": ["config.json"], "Dense": ["config.json", _WEIGHTS]}


class Checkpoint:
    """Weights are fetched last, so a model that cannot run costs no large download."""

    def __init__(self, name: str, files: Sequence[str] = _SMALL_FILES, revision: str | None = None) -> None:
        self.name = name
        self.folder = Path(name).expanduser()
        self._on_hub = not self.folder.is_dir()
        if self._on_hub and (self.folder.exists() or not _HUB_NAME.fullmatch(name)):
            raise StartupError(f"{name!r} is not a folder; give a folder that holds {files[0]}, or a hub name.")
        if self._on_hub and not self._open_cached(revision):
            self.folder = self._download(list(files), revision)

    @property
    def revision(self) -> str | None:
        """Its commit on the hub."""
        return self.folder.name if self._on_hub else None

    def complete(self, with_code: bool) -> None:
        """Fetches the small files that a decoder on the CPU does without. Without a network, the cache's will do."""
        if self._on_hub:
            self.folder = self._download([*_SMALL_FILES, *_OTHER_FILES, *["*.py"] * with_code], self.folder.name)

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

    def require(self, filename: str) -> Path:
        path = self.find(filename)
        if path is None:
            raise StartupError(f"{self.name} has no {filename}; use a complete checkpoint in Hugging Face's format.")
        return path

    def optional_json(self, filename: str) -> Json:
        path = self.find(filename)
        return parse_json(path, dict) if path else {}

    def weight_files(self) -> list[Path]:
        names = self._weight_names()
        if self._on_hub and not all(map(self.find, names)):
            self._download(names, revision=self.folder.name)
        return [self.require(name) for name in names]

    def _weight_names(self) -> list[str]:
        shards = None if self.find(_WEIGHTS) else self.optional_json(_INDEX).get("weight_map")
        return sorted(set(map(str, shards.values()))) if isinstance(shards, dict) else [_WEIGHTS]

    def _open_cached(self, revision: str | None) -> bool:
        """A model that is whole in the hub's cache starts without the network."""
        from huggingface_hub import try_to_load_from_cache  # slow to import, and a folder needs none of it

        try:
            config = try_to_load_from_cache(self.name, "config.json", revision=revision)
        except ValueError:
            return False
        if not isinstance(config, str):
            return False
        self.folder = Path(config).parent
        return all(map(self.find, ["tokenizer.json", "tokenizer_config.json", *self._weight_names()]))

    def _download(self, filenames: list[str], revision: str | None = None) -> Path:
        from huggingface_hub import errors, snapshot_download

        try:
            folder = Path(snapshot_download(self.name, revision=revision, allow_patterns=filenames))
        except errors.GatedRepoError as error:
            raise StartupError(f"{self.name} is gated; accept its terms on huggingface.co and set HF_TOKEN.") from error
        except Exception as error:  # the hub client lets its HTTP library's errors through
            raise StartupError(
                f"{self.name} is not a folder, and it could not be downloaded ({first_line(error)}); "
                "check the name, the network and HF_TOKEN, or give a folder."
            ) from error
        gc.collect()  # the hub leaves its progress bars open, and they would draw themselves again at exit
        return folder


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
