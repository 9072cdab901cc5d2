"""The folder that `ferrule tune` and `Extractor.save` write.

tuned.json                   the format, base model, schema, components, calibration and scores; written last
heads.safetensors            the components' matrices
encoder/                     a standard token classifier of Transformers, if one was trained
adapter_config.json          a standard PEFT adapter, if one was trained
adapter_model.safetensors
model-labelled.jsonl         what a teacher labelled
"""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from ferrule.core.errors import Refusal, StartupError, first_line
from ferrule.core.params import LoRARequest
from ferrule.core.settings import DEFAULT_SCHEMA_VIEW, Settings
from ferrule.core.types import Json
from ferrule.extraction.evaluation.precision.check import Check
from ferrule.extraction.folder_migrations import from_format_1, with_tag_sets, without_weighed_fields
from ferrule.extraction.models import fingerprints
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.model.opening import open_checkpoint
from ferrule.model.peft import FILES as ADAPTER_FILES
from ferrule.serving.service import Service

FORMAT = 3
MANIFEST, HEADS, MODEL_LABELLED = "tuned.json", "heads.safetensors", "model-labelled.jsonl"
ENCODER = "encoder"
ENCODER_FILES = tuple(
    f"{ENCODER}/{name}" for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
)
FILES = (*ENCODER_FILES, *ADAPTER_FILES, HEADS, MODEL_LABELLED, MANIFEST)


class Manifest(BaseModel):
    format: int = FORMAT
    base_model: str
    revision: str | None  # None for a folder
    record_schema: Json
    locale: str | None = None
    quotes_dates: bool = True
    has_adapter: bool = False
    fitted: Fitted
    fingerprints: dict[str, list[float]] = {}  # by model
    checksums: dict[str, str] = {}  # by file
    training: Json = {}  # counts and scores, for people


def pinned(settings: Settings) -> Settings:
    """With the model named so that it is the same from anywhere, on any day."""
    revision = open_checkpoint(settings.model, settings.revision).revision
    model = settings.model if revision else str(Path(settings.model).expanduser().absolute())
    return replace(settings, model=model, revision=revision)


def new_manifest(task: Task, fitted: Fitted, settings: Settings) -> Manifest:
    base = pinned(settings)
    return Manifest(
        base_model=base.model, revision=base.revision, record_schema=task.schema, locale=task.locale, fitted=fitted
    )


@dataclass(frozen=True)
class Tuned:
    folder: Path
    manifest: Manifest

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

    def with_check(self, check: Check | None) -> Tuned:
        return self.having(fitted=self.manifest.fitted.model_copy(update={"check": check}))

    def at(self, precision: float | None) -> Tuned:
        """With the bound for this precision, if one is given."""
        if precision is None:
            return self
        return self.with_check((self.manifest.fitted.check or Check(precision=precision)).at(precision))

    @property
    def model_files(self) -> list[str]:
        """Those that training has written."""
        return [
            *(ENCODER_FILES if self.manifest.fitted.tuned_encoder else ()),
            *(ADAPTER_FILES if self.adapter else ()),
        ]

    def engine_settings(self, given: Json, encoder: str | None) -> dict[str, Any]:
        """The given model may be a copy of the base model. Without one, an encoder is run if that is enough."""
        manifest, model = self.manifest, given.get("model")
        if model is None and not manifest.fitted.generator:
            own = manifest.fitted.tuned_encoder
            model = own.checkpoint if own else Encoders(encoder).named(manifest.fitted.encoders[0]).model
            return given | {"model": model, "max_model_len": None}
        revision = {"revision": manifest.revision} if model in (None, manifest.base_model) else {}
        adapters = {"enable_lora": True} if manifest.has_adapter else {}
        return revision | given | adapters | {"model": model or manifest.base_model}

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
        return task if self.manifest.quotes_dates else task.with_written_dates()

    async def pipeline(self, task: Task, backend: Backend, encoders: Encoders, has_details: bool = False) -> Pipeline:
        if self.manifest.fitted.generator:
            await backend.vet(task.schema)
        return Pipeline(task, backend, encoders, self.manifest.fitted, has_details)

    async def check(self, service: Service, encoders: Encoders) -> None:
        """Loads its encoders, and refuses a model that is not what it was fitted with."""
        manifest = self.manifest
        for component in manifest.fitted.components:
            await component.load(encoders)
        for model in manifest.fitted.encoders:
            now = await fingerprints.of_encoder(encoder := encoders.named(model))
            if not fingerprints.is_same_encoder(now, manifest.fingerprints.get(model, now)):
                raise StartupError(f"{encoder.model} is not the encoder that {self.folder} was fitted with: {model}.")
        then = manifest.fingerprints.get(manifest.base_model)
        if then and not fingerprints.is_same_generator(await fingerprints.of_generator(service), then):
            given = service.settings.model
            raise StartupError(f"{given} is not the model that {self.folder} was fitted with: {manifest.base_model}.")

    async def write(self, service: Service, encoders: Encoders) -> None:
        """All but the `model_files`, which are there already."""
        fitted = self.manifest.fitted
        prints = {model: await fingerprints.of_encoder(encoders.named(model)) for model in fitted.encoders}
        if fitted.generator:
            prints[self.manifest.base_model] = await fingerprints.of_generator(service)
        tensors = {
            f"{index}.{name}": np.ascontiguousarray(value)
            for index, component in enumerate(fitted.components)
            for name, value in component
            if isinstance(value, np.ndarray)
        }
        if tensors:
            (self.folder / HEADS).write_bytes(safetensors.numpy.save(tensors))
        checked = [name for name in self.model_files if name not in ADAPTER_FILES or name.endswith(".safetensors")]
        checksums = {name: _checksum(self.folder / name) for name in checked + ([HEADS] if tensors else [])}
        self.having(format=FORMAT, fingerprints=prints, checksums=checksums).write_manifest()

    def write_manifest(self) -> None:
        """Whole or not at all."""
        partial = self.folder / f".{MANIFEST}"
        partial.write_text(json.dumps(self.manifest.model_dump(), indent=2) + "\n", encoding="utf-8")
        partial.replace(self.folder / MANIFEST)


def read_tuned(name: str | os.PathLike[str]) -> Tuned:
    folder = Path(name).expanduser().absolute()
    if not (folder / MANIFEST).is_file():
        raise StartupError(f"{name} has no {MANIFEST}; give a folder that `ferrule tune` has written.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if content["format"] > FORMAT:
            raise StartupError(f"{name} has format {content['format']}, from a later release; upgrade Ferrule.")
        tensors = safetensors.numpy.load_file(folder / HEADS) if (folder / HEADS).exists() else {}
        if content["format"] == 1:
            content = from_format_1(content, tensors)
        else:
            for key, tensor in tensors.items():
                index, _, part = key.partition(".")
                content["fitted"]["components"][int(index)][part] = tensor
        if content["format"] < 3:
            content = with_tag_sets(content)
        if not isinstance(content["fitted"], dict):
            raise _damaged(name, "fitted: it is no object")
        content["fitted"]["components"] = without_weighed_fields(content["fitted"]["components"])
        for component in content["fitted"]["components"]:
            if component["kind"] == "tuned_encoder":
                component["checkpoint"] = str(folder / ENCODER)
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise _damaged(name, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise _damaged(name, first_line(error)) from None
    tuned = Tuned(folder, manifest)
    for file in {*manifest.checksums, *tuned.model_files}.intersection(FILES):
        if not (folder / file).is_file():
            raise _damaged(name, f"it has no {file}")
        if file in manifest.checksums and _checksum(folder / file) != manifest.checksums[file]:
            raise _damaged(name, f"{file} has changed")
    return tuned


def _checksum(path: Path) -> str:
    if path.suffix == ".json":  # git may change its line ends
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(name: object, why: str) -> StartupError:
    return StartupError(f"{name} is damaged ({why}); copy it again, or tune again.")
