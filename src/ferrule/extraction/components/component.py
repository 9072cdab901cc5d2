"""What all components share. Each is plain data, so that a folder can store it and many requests can use it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ferrule.extraction.document import Document
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoder import Encoder
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.outcome import Reply
from ferrule.extraction.record import Record
from ferrule.extraction.schema import Schema

NOTHING = Record({})


@dataclass(frozen=True)
class Context:
    schema: Schema
    backend: Backend
    encoders: Encoders
    wants_probs: bool = False
    replies: list[Reply] = field(default_factory=list)  # all that the backend has given for this text


class Component(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, extra="forbid")

    fields: tuple[str, ...]
    floors: dict[str, float] = {}  # by field; a value with a lower score is left to the next component

    fills_always: ClassVar[bool] = False  # as a last resort

    async def load(self, encoders: Encoders) -> None:
        """Whatever it would otherwise load for the first text."""

    @abstractmethod
    async def predict(self, document: Document, context: Context) -> Record:
        """It may leave fields unknown."""

    def added(self, known: Record, own: Record) -> Record:
        """`known`, with the other fields of its own prediction that it is sure enough of."""
        doubted = [
            name for name, floor in self.floors.items() if name in own.members and own.members[name].score < floor
        ]
        new = own.only(name for name in own.members if name not in known.members and name not in doubted)
        return Record.of_fields({**known.members, **new.members}, known.score * new.score)


async def predict(
    components: Sequence[Component], document: Document, context: Context, names: Collection[str] = ()
) -> Record:
    """Asks each in turn, as long as one of its fields is unknown: of those `names`, if any are given."""
    if not context.schema.fields:
        return await components[-1].predict(document, context)
    record = NOTHING
    for component in components:
        if set(component.fields).intersection(names or component.fields) - record.members.keys():
            record = component.added(record, await component.predict(document, context))
    return record.only([*context.schema.fields, *record.members])


def _finite(matrix: np.ndarray) -> np.ndarray:
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise ValueError("it is no matrix of finite numbers")
    return matrix


Matrix = Annotated[np.ndarray, AfterValidator(_finite)]  # a folder stores it apart from the JSON


class Trained(Component):
    """Kernel ridge regression on an encoder's vectors."""

    encoder: str
    least_familiarity: float = 0  # it leaves a text alone of which its encoder knows fewer words
    is_last_resort: bool = False  # it answers even such a text, with doubt
    sharpness: float = 2.0
    vectors: Matrix = Field(exclude=True)  # [points, features]
    weights: Matrix = Field(exclude=True)  # [points, outputs]

    def scores(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(kernel(features, self.vectors, self.sharpness) @ self.weights)

    @abstractmethod
    async def fill(self, document: Document, encoder: Encoder, schema: Schema) -> Record: ...

    async def predict(self, document: Document, context: Context) -> Record:
        encoder = context.encoders.named(self.encoder)
        if await encoder.can_read(document.text, self.least_familiarity):
            return await self.fill(document, encoder, context.schema)
        return (await self.fill(document, encoder, context.schema)).unfamiliar() if self.is_last_resort else NOTHING

    def always(self) -> Self:
        """For where no other component can take over."""
        return self.model_copy(update={"floors": {}, "is_last_resort": True})

    def require_outputs(self, count: int) -> None:
        if self.weights.shape != (len(self.vectors), count) or not (self.weights.any() and self.vectors.any()):
            raise ValueError("its weights are blank, or have another shape")


def kernel(rows: np.ndarray, columns: np.ndarray, sharpness: float) -> np.ndarray:
    """Of unit vectors."""
    return np.asarray(np.exp(sharpness * (rows @ columns.T - 1)))
