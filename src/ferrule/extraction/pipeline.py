"""The one way from a text to its record, whichever door it came by and whichever backend runs the model."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from ferrule.core.errors import FerruleError, InvalidAnswer, StartupError, Unavailable, brief
from ferrule.extraction.calibration import Calibration
from ferrule.extraction.components.component import Context, Prediction, joined
from ferrule.extraction.components.generator import SOURCE as GENERATOR
from ferrule.extraction.components.generator import Generator
from ferrule.extraction.components.labels import LabelNames, Labels
from ferrule.extraction.components.tagger import Tagger
from ferrule.extraction.locating import locate, with_every_mention
from ferrule.extraction.models.backend import Backend
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.record import Evidence, Failure, FieldEvidence, Record, Value, leaves
from ferrule.extraction.task import Task
from ferrule.values.fields import Parsed

AnyComponent = Annotated[Generator | LabelNames | Labels | Tagger, Field(discriminator="kind")]


class Fitted(BaseModel, frozen=True):
    """All that was learnt. Each component is asked in turn, as long as one of its fields is unsettled."""

    components: tuple[AnyComponent, ...]
    calibration: Calibration | None = None

    @property
    def generator(self) -> Generator | None:
        return next((each for each in self.components if isinstance(each, Generator)), None)

    @property
    def trained(self) -> list[Labels | Tagger]:
        return [each for each in self.components if isinstance(each, Labels | Tagger)]

    @property
    def encoders(self) -> list[str]:
        return list(dict.fromkeys(each.encoder for each in self.trained))


@dataclass(frozen=True)
class Pipeline:
    task: Task
    backend: Backend
    encoders: Encoders
    fitted: Fitted
    has_details: bool = False

    async def extract(self, text: object) -> Record:
        """Raises only what would fail the other texts too."""
        if not isinstance(text, str) or not text.strip():
            return Record(error="the text is empty" if isinstance(text, str) else f"it is not text: {brief(text)}")
        try:
            return await self.record_of(text)
        except (Unavailable, StartupError):
            raise
        except FerruleError as error:
            return Record(error=str(error))

    async def record_of(self, text: str) -> Record:
        """Raises whatever goes wrong, but for a validator's verdict."""
        prediction = await self._predict(text)
        reply, parsed = prediction.reply, await self._checked_data(text, prediction)
        value = self.task.parse(reply.text if reply and _is_as_written(parsed, prediction) else json.dumps(parsed.data))
        if isinstance(value, Failure):
            return Record(error=value.reason, reply=reply)
        evidence = self._evidence(text, prediction, parsed) if self.has_details else None
        warnings = [*parsed.warnings, *prediction.doubts.values()]
        return Record(value=value, data=parsed.data, reply=reply, warnings=warnings, evidence=evidence)

    async def _predict(self, text: str) -> Prediction:
        schema, parts = self.task.record, []
        context, unsettled = Context(schema, self.backend, self.encoders, self.has_details), set(schema.fields)
        for component in self.fitted.components:
            if not schema.fields or unsettled.intersection(component.fields):
                parts.append(part := component.kept(await component.predict(text, context), unsettled))
                unsettled -= part.sources.keys()
        return joined(parts, schema)

    async def _checked_data(self, text: str, prediction: Prediction) -> Parsed:
        """The backend has checked only what the model wrote, against what it was asked."""
        schema, parsed = self.task.record, Parsed(prediction.data, {})
        if schema.parsing:
            parsed = await asyncio.to_thread(schema.parsing.parsed, prediction.data, text)
        is_checked = not schema.parsing and not prediction.is_merged and _is_as_written(parsed, prediction)
        if not is_checked and (fault := schema.fault(parsed.data, None)):
            raise InvalidAnswer("the schema", fault)
        return parsed

    def _evidence(self, text: str, prediction: Prediction, parsed: Parsed) -> Evidence | None:
        if (certainty := prediction.certainty) is None:
            return None
        curves, known = self.fitted.calibration or Calibration(), prediction.spans
        unplaced = [(path, quote) for path, quote in self.task.record.quotes(prediction.data) if path not in known]
        spans = with_every_mention(text, {**locate(text, unplaced), **known})
        # An item that is left empty moves those after it, so a value's path may not be its quote's.
        written = (path for path, _ in leaves(prediction.data) if path not in parsed.left_empty)
        values = tuple(
            Value(
                path=path,
                value=value,
                confidence=curves.field(certainty.of_value(origin)),
                spans=spans.get(origin, ()),
                source=prediction.sources.get(str(path[0]), GENERATOR) if path else GENERATOR,
            )
            for origin, (path, value) in zip(written, leaves(parsed.data), strict=True)
        )
        fields = {
            name: FieldEvidence(
                confidence=curves.field(certainty.of_field(name)),
                spans=tuple(span for path, _ in leaves(value, (name,)) for span in spans.get(path, ())),
            )
            for name, value in (prediction.data.items() if isinstance(prediction.data, dict) else ())
        }
        is_calibrated = self.fitted.calibration is not None and not prediction.is_merged
        evidence = Evidence(
            confidence=curves.record(certainty.whole), calibrated=is_calibrated, fields=fields, values=values
        )
        return evidence.doubting({path[0] for path in parsed.left_empty if path}) if parsed.left_empty else evidence


def _is_as_written(parsed: Parsed, prediction: Prediction) -> bool:
    return prediction.reply is not None and bool(json.loads(prediction.reply.text) == parsed.data)
