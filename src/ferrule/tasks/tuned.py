"""The folder that `ferrule tune` writes.

tuned.json                   the format, base model, schema, prompt, calibration and scores; written last
adapter_config.json          a standard PEFT adapter, if the model writes any field
adapter_model.safetensors
heads.safetensors            for the fields that are settled from embeddings
model-labelled.jsonl         what a teacher labelled
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from pydantic import BaseModel, JsonValue, ValidationError

from ferrule.core.errors import Refusal, StartupError, first_line
from ferrule.core.params import LoRARequest
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW
from ferrule.core.types import Json
from ferrule.model.peft import FILES as ADAPTER_FILES
from ferrule.tasks.calibration import Calibration
from ferrule.tasks.extraction import Task
from ferrule.tasks.heads import Head
from ferrule.tasks.tagger import Tagger

FORMAT = 1
MANIFEST, HEADS, MODEL_LABELLED = "tuned.json", "heads.safetensors", "model-labelled.jsonl"
FILES = (*ADAPTER_FILES, HEADS, MODEL_LABELLED, MANIFEST)


class HeadEntry(BaseModel):
    labels: list[JsonValue]
    scale: float


class Manifest(BaseModel):
    format: int = FORMAT
    base_model: str
    revision: str | None  # None for a folder
    record_schema: Json
    prompt: str
    has_adapter: bool
    has_unique_quotes: bool
    encoder: str | None
    heads: dict[str, HeadEntry]
    tagged_fields: list[str] = []
    calibration: Calibration | None = None
    locale: str | None = None
    training: Json = {}  # counts and scores, for people


@dataclass(frozen=True)
class Tuned:
    folder: Path
    manifest: Manifest
    heads: Mapping[str, Head]
    tagger: Tagger | None = None

    @property
    def adapter(self) -> LoRARequest | None:
        return LoRARequest(self.folder.name, 1, self.folder) if self.manifest.has_adapter else None

    @property
    def digest(self) -> str:
        paths = (self.folder / name for name in (*ADAPTER_FILES, HEADS, MANIFEST))
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths if path.exists())).hexdigest()

    def having(self, **changes: object) -> Tuned:
        """With these changes to its manifest."""
        return replace(self, manifest=self.manifest.model_copy(update=changes))

    def engine_settings(self, model: str | None) -> dict[str, Any]:
        """`model` may name a copy of the base model."""
        is_own = model in (None, self.manifest.base_model)
        base = {"model": self.manifest.base_model, "revision": self.manifest.revision} if is_own else {"model": model}
        return base | {"enable_lora": self.manifest.has_adapter}

    def task(
        self,
        schema: object = None,
        instructions: str | None = None,
        show_schema: str = DEFAULT_SCHEMA_VIEW,
        locale: str | None = None,
    ) -> Task:
        """`schema` may be the Pydantic model that it was tuned for, so that records are instances."""
        if instructions or show_schema != DEFAULT_SCHEMA_VIEW:
            raise Refusal("instructions" if instructions else "show_schema", "cannot change a tuned model's prompt")
        task = Task(self.manifest.record_schema if schema is None else schema, locale=locale or self.manifest.locale)
        if json.loads(json.dumps(task.schema)) != self.manifest.record_schema:
            raise Refusal("schema", f"is not the one that {self.folder} was tuned for; leave it out, or tune again")
        return task

    def write(self) -> None:
        """All but the adapter, which PEFT writes."""
        tensors = {
            f"{index}.{part}": getattr(head, part)
            for index, head in enumerate(self.heads.values())
            for part in ("vectors", "weights")
        }
        if self.tagger:
            tensors |= {"tagger.vectors": self.tagger.vectors, "tagger.weights": self.tagger.weights}
        if tensors:
            (self.folder / HEADS).write_bytes(safetensors.numpy.save(tensors))
        (self.folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_tuned(name: str | os.PathLike[str]) -> Tuned:
    folder = Path(name).expanduser().absolute()
    if not (folder / MANIFEST).is_file():
        raise StartupError(f"{name} has no {MANIFEST}; give a folder that `ferrule tune` has written.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if content["format"] > FORMAT:
            raise StartupError(f"{name} has format {content['format']}, from a later release; upgrade Ferrule.")
        manifest = Manifest.model_validate(content)
        tensors = safetensors.numpy.load_file(folder / HEADS) if manifest.encoder else {}
        tagged = tuple(manifest.tagged_fields)
        tagger = Tagger(tagged, tensors["tagger.vectors"], tensors["tagger.weights"]) if tagged else None
        heads = {
            field: Head(tuple(entry.labels), tensors[f"{index}.vectors"], tensors[f"{index}.weights"], entry.scale)
            for index, (field, entry) in enumerate(manifest.heads.items())
        }
    except ValidationError as error:
        raise _damaged(name, f"{MANIFEST} is wrong at {error.errors()[0]['loc'][0]}") from None
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise _damaged(name, first_line(error)) from None
    if missing := [each for each in ADAPTER_FILES if manifest.has_adapter and not (folder / each).is_file()]:
        raise _damaged(name, f"it has no {missing[0]}")
    return Tuned(folder, manifest, heads, tagger)


def _damaged(name: object, why: str) -> StartupError:
    return StartupError(f"{name} is damaged ({why}); copy it again, or tune again.")
