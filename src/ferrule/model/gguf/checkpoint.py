"""A GGUF model behind the interface of a folder in Hugging Face's format."""

from __future__ import annotations

from pathlib import Path

from tokenizers import Tokenizer

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.model import hub_cache
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.gguf import names
from ferrule.model.gguf.architectures import translate
from ferrule.model.gguf.contents import Contents
from ferrule.model.gguf.tokenizer import GgufTokenizer
from ferrule.model.tensors.source import Tensor

_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_SAMPLING["penalty_repeat"] = "repetition_penalty"


class GgufCheckpoint(Checkpoint):
    """Of a model on the hub, only the header is read until the weights are wanted."""

    is_gguf = True

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._asked_revision = name, revision
        if on_hub := names.hub_name(name):
            self._repo = on_hub[0]
            self.folder, self._parts = _find_on_hub(*on_hub, revision)
        else:
            path = Path(name).expanduser()
            self._repo, self.folder, self._parts = None, path.parent, names.parts_of(path.name)
        contents = Contents([self.folder / part for part in self._parts], self.open)
        config, self._tensors = translate(contents)
        self._metadata, self._tokenizer = contents.metadata, GgufTokenizer(contents.metadata)
        # An adapter names its base model, and may go by either of these.
        known_as = [str(self._metadata.get("general.name", "")).replace(" ", "-"), names.model_name(self._parts[0])]
        self.config = config | {"_name_or_path": "/".join(known_as), "eos_token_id": self._tokenizer.end_ids()}

    def find(self, filename: str) -> Path | None:
        """Whatever lies beside the file belongs to something else."""
        return None

    def complete(self, with_code: bool) -> None:
        """The header holds all that there is."""

    def optional_json(self, filename: str) -> Json:
        if filename == "generation_config.json":
            keys = self._metadata.under("general.sampling")
            own = {name: _as_written(keys.get(key)) for key, name in _SAMPLING.items() if keys.get(key) is not None}
            key = "tokenizer.ggml.suppress_tokens"
            return own | ({"suppress_tokens": self._metadata.items(key, int)} if key in self._metadata.values else {})
        return self._tokenizer.config() if filename == "tokenizer_config.json" else {}

    def embedded_tokenizer(self) -> Tokenizer:
        return self._tokenizer.build()

    def tensors(self) -> dict[str, Tensor]:
        return self._tensors

    def weight_names(self) -> list[str]:
        return self._parts

    def weight_files(self) -> list[Path]:
        paths = [self.folder / part for part in self._parts]
        if not self._repo or all(map(Path.is_file, paths)):
            return paths
        # Asked for as the user named it, so that the cache finds it by that name next time.
        if self._download(self._parts, self._asked_revision) != self.folder:
            raise StartupError(f"{self._repo} has just been changed on the hub; start again.")
        return paths


def _find_on_hub(repo: str, tag: str, revision: str | None) -> tuple[Path, list[str]]:
    """A model that is whole in the hub's cache starts without the network."""
    if folder := hub_cache.snapshot(repo, revision):
        cached = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        matches = names.models_among(hub_cache.listing(repo, folder.name) or cached, tag)
        if len(matches) == 1 and set(parts := names.parts_of(matches[0])) <= set(cached):
            return folder, parts
    from ferrule.model import hub

    commit, filenames = hub.listing(repo, revision)
    return hub_cache.snapshot_folder(repo, commit), names.choose(repo, tag, filenames)


def _as_written(value: object) -> object:
    """The header's float32 makes 0.6 into 0.60000002."""
    return float(f"{value:.6g}") if isinstance(value, float) else value
