"""The files of Laya, a decision model: weights and its own config, with folders for its encoder and tokenizer."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from ferrule.core.errors import StartupError
from ferrule.core.types import Json
from ferrule.model.checkpoint import Checkpoint, parse_json

CONFIG = "rl_agent_config.json"
QUESTION_TYPES = ("choice", "score", "noul")  # in the order of their embeddings
_FILES = [CONFIG, "encoder/config.json", "tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"]
_COLDEST, _WARMEST = 0.5, 5.0


class LayaConfig(BaseModel, allow_inf_nan=False):
    head_layers: int = Field(2, ge=0, le=64)
    max_len: int = Field(512, gt=0)
    head_max_len: int = Field(192, gt=0)
    option_layout: Literal["sequential"] = "sequential"
    temperature: tuple[float, float, float] = (1, 1, 1)
    temperature_by_options: dict[str, float] = {}

    def temperature_for(self, kind: str, options: int) -> float:
        size = "2" if options <= 2 else "3-5" if options <= 5 else "6-10" if options <= 10 else "11+"
        stated = self.temperature_by_options.get(f"{kind}:{size}", self.temperature[QUESTION_TYPES.index(kind)])
        return min(max(stated, _COLDEST), _WARMEST)


class LayaCheckpoint(Checkpoint):
    needs_cpu_runner = True

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, _FILES, revision)

    @cached_property
    def config(self) -> Json:
        try:
            own = LayaConfig.model_validate(parse_json(self.require(CONFIG), dict))
        except ValidationError as error:
            fault = error.errors()[0]
            raise StartupError(
                f"{self.name} cannot be served: in {CONFIG}, {fault['loc'][0]}: {fault['msg']}."
            ) from None
        encoder = parse_json(self.require("encoder/config.json"), dict)
        return encoder | {"architectures": ["Laya"], "laya": own.model_dump(), "id2label": {"0": "option"}}

    def find(self, filename: str) -> Path | None:
        return super().find(filename) or super().find(f"tokenizer/{filename}")

    def complete(self, with_code: bool) -> None:
        """It has no other files that matter."""

    def _open_cached(self, revision: str | None) -> bool:
        return self._find_in_cache(revision, _FILES)
