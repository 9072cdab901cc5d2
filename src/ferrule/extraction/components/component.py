"""What all components share. Each is plain data, so that a folder can store it and many requests can use it."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Self, cast

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from ferrule.core.types import Json
from ferrule.extraction.certainty import Certainty
from ferrule.extraction.locating import Spans
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.record import Reply
from ferrule.extraction.schema import Schema


@dataclass(frozen=True)
class Context:
    schema: Schema
    backend: Backend
    encoders: Encoders
    wants_probs: bool = False


@dataclass(frozen=True, kw_only=True)
class Prediction:
    data: JsonValue  # with quotes for its dates and amounts
    sources: Mapping[str, str]  # by each field that it settles, even as empty: the kind of component
    certainty: Certainty | None
    spans: Spans = field(default_factory=dict)  # of the quotes whose places are known
    reply: Reply | None = None
    doubts: Mapping[str, str] = field(default_factory=dict)  # by field
    is_merged: bool = False  # from the parts of a long text

    def only(self, names: Collection[str]) -> Prediction:
        if not (dropped := self.sources.keys() - set(names)):
            return self
        certainty = self.certainty
        return replace(
            self,
            data={name: value for name, value in cast(Json, self.data).items() if name not in dropped},
            sources={name: source for name, source in self.sources.items() if name not in dropped},
            certainty=certainty and replace(certainty, whole=certainty.without(dropped)),
            spans={path: own for path, own in self.spans.items() if path[0] not in dropped},
            doubts={name: doubt for name, doubt in self.doubts.items() if name not in dropped},
        )


NOTHING = Prediction(data={}, sources={}, certainty=Certainty(1, {}))


def joined(parts: Sequence[Prediction], schema: Schema) -> Prediction:
    """Of predictions for different fields."""
    if not schema.fields:
        return parts[0]
    data = {name: value for part in parts for name, value in cast(Json, part.data).items()}
    known = [(part.sources, part.certainty) for part in parts if part.certainty]
    certainty = Certainty(
        math.prod(own.whole for _, own in known),
        {name: own.of_field(name) for names, own in known for name in names},
        math.prod(own.left_out for _, own in known),
        {path: prob for names, own in known for path, prob in own.inner.items() if path[0] in names},
    )
    return Prediction(
        data={name: data[name] for name in schema.fields if name in data} | data,
        sources={name: source for part in parts for name, source in part.sources.items()},
        certainty=certainty if len(known) == len(parts) else None,
        spans={path: own for part in parts for path, own in part.spans.items()},
        reply=next((part.reply for part in parts if part.reply), None),
        doubts={name: doubt for part in parts for name, doubt in part.doubts.items()},
        is_merged=any(part.is_merged for part in parts),
    )


def _finite(matrix: np.ndarray) -> np.ndarray:
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise ValueError("it is no matrix of finite numbers")
    return matrix


Matrix = Annotated[np.ndarray, AfterValidator(_finite)]  # a folder stores it apart from the JSON


class Component(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, extra="forbid")

    fields: tuple[str, ...]
    floors: dict[str, float] = {}  # by field; a value that it is less sure of is left to the next component

    @abstractmethod
    async def predict(self, text: str, context: Context) -> Prediction:
        """It may leave fields unsettled."""

    def kept(self, prediction: Prediction, unsettled: Collection[str]) -> Prediction:
        """The part of its own prediction that counts."""
        sure = prediction.certainty or Certainty(1, {})
        names = (name for name in self.fields if name in unsettled)
        return prediction.only([name for name in names if sure.of_field(name) >= self.floors.get(name, 0)])


class Trained(Component):
    """Kernel ridge regression on an encoder's vectors."""

    encoder: str
    least_familiarity: float = 0  # it leaves a text alone of which its encoder knows fewer words
    sharpness: float = 2.0
    vectors: Matrix = Field(exclude=True)  # [points, features]
    weights: Matrix = Field(exclude=True)  # [points, outputs]

    def scores(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(kernel(features, self.vectors, self.sharpness) @ self.weights)

    async def can_read(self, text: str, context: Context) -> bool:
        floor = self.least_familiarity
        return not floor or await context.encoders.named(self.encoder).familiarity(text) >= floor

    def always(self) -> Self:
        """For where no other component can take over."""
        return self.model_copy(update={"floors": {}, "least_familiarity": 0})

    def require_outputs(self, count: int) -> None:
        if self.weights.shape != (len(self.vectors), count) or not (self.weights.any() and self.vectors.any()):
            raise ValueError("its weights are blank, or have another shape")


def kernel(rows: np.ndarray, columns: np.ndarray, sharpness: float) -> np.ndarray:
    """Of unit vectors."""
    return np.asarray(np.exp(sharpness * (rows @ columns.T - 1)))
