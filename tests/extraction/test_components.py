"""What every component must do, whatever its kind."""

import asyncio
import shutil
import time
import typing
from dataclasses import replace
from threading import Event

import pytest

from ferrule.core.params import SamplingParams
from ferrule.core.settings import ENGLISH_ENCODER
from ferrule.extraction.components.component import Context
from ferrule.extraction.document import Document
from ferrule.extraction.examples import Example
from ferrule.extraction.folder import Tuned, new_manifest, read_tuned
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.pipeline import AnyComponent, Fitted
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import quick_candidates
from ferrule.extraction.training.prompting import untaught
from ferrule.library.runtime import Runtime
from ferrule.library.tuning.encoder_tuner import EncoderTuner
from ferrule.library.tuning.limits import Limits
from tests.support import record

pytestmark = pytest.mark.full

QUOTE = {"type": "string", "x-quote": True}
TASK = Task(
    record(
        code=QUOTE | {"pattern": "^K[0-9]+$"},
        tags={"type": "array", "maxItems": 2, "items": {"enum": ["animals", "trains"]}},
    )
)
SAYINGS = {"animals": "My dog is ill", "trains": "The train was late"}
EXAMPLES = [
    Example("", f"{saying}, code K{day}.", {"code": f"K{day}", "tags": [tag]})
    for tag, saying in SAYINGS.items()
    for day in range(15)
]
TEXTS = ["My dog is ill, code K77.", "😀 K1 ?", "The animals have the code K5. " + "The train was late. " * 320]


@pytest.fixture(scope="module")
def setup(tiny_model, tmp_path_factory):
    async def components():
        fitted = [await each.fit(EXAMPLES) for each in await quick_candidates(TASK.record, EXAMPLES, encoders)]
        return {each.kind: each for own in (*fitted, untaught(TASK, TASK.record.fields, encoders)) for each in own}

    runtime, encoders = Runtime(tiny_model, {}), Encoders("auto")
    context = Context(TASK.record, LocalBackend(runtime, SamplingParams(max_tokens=40)), encoders, wants_probs=True)
    tuner = EncoderTuner(TASK.record, EXAMPLES, runtime, ENGLISH_ENCODER, print)
    limits = Limits(time.monotonic() + 3, Event(), False)
    tuned = tuner.trained(ENGLISH_ENCODER, EXAMPLES, tmp_path_factory.mktemp("encoder"), limits, is_retry=False)
    yield runtime, context, runtime.wait(components()) | {tuned.kind: tuned}
    encoders.close()
    runtime.close()


@pytest.mark.parametrize("kind", typing.get_args(typing.get_args(AnyComponent)[0]))
def test_it_gives_valid_fields_with_evidence_alone_together_and_once_saved(setup, kind, tmp_path):
    async def together(component):
        return await asyncio.gather(*(component.predict(Document(text), replace(context)) for text in TEXTS))

    runtime, context, components = setup
    component = components[kind.model_fields["kind"].default]
    records = [runtime.wait(component.predict(Document(text), context)) for text in TEXTS]
    assert any(each.members for each in records)
    for text, found in zip(TEXTS, records, strict=True):
        assert found.members.keys() <= set(component.fields)
        assert TASK.record.fault(found.data, text, TASK.record.fields.keys() - found.members.keys()) is None
        for _, value in found.values():
            assert value.source and 0 <= value.score <= 1
            assert all(text[start:end] == value.data for start, end in value.spans)
    if component.kind == "tuned_encoder":
        shutil.copytree(component.checkpoint, tmp_path / "encoder")
    manifest = new_manifest(TASK, Fitted(components=[component]), runtime.service.settings)
    runtime.wait(Tuned(tmp_path, manifest).write(runtime.service, context.encoders))
    (loaded,) = read_tuned(tmp_path).manifest.fitted.components
    assert runtime.wait(together(loaded)) == records
