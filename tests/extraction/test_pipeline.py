"""The pipeline gives the same records over the engine in this process and over a URL."""

import asyncio

import pytest
from pydantic import BaseModel, Field, field_validator

from ferrule import Failure, Quote, Refusal, SamplingParams
from ferrule.client.remote import Remote
from ferrule.extraction.models.encoders import Encoders
from ferrule.extraction.models.local import LocalBackend
from ferrule.extraction.models.remote import RemoteBackend
from ferrule.extraction.outcome import Outcome
from ferrule.extraction.pipeline import Fitted, Pipeline
from ferrule.extraction.task import Task
from ferrule.extraction.training.fitting import fit
from ferrule.extraction.training.prompting import plain_generator
from ferrule.library.runtime import Runtime
from tests.support import ServerThread, edit_json


class Code(BaseModel):
    code: Quote = Field(pattern="^<[^<>]*>$")

    @field_validator("code")
    @classmethod
    def is_known(cls, code):
        assert code != "<2>", "is two"
        return code


async def records(schema, backend, texts):
    pipeline = await fit(Task(schema), [], backend, Encoders(None), print, has_details=True)
    return [await pipeline.extract(text) for text in texts]


@pytest.fixture(scope="module")
def local(tiny_model):
    runtime = Runtime(tiny_model, {})
    backend = LocalBackend(runtime, SamplingParams(max_tokens=24))
    yield lambda schema, *texts: runtime.wait(records(schema, backend, texts))
    runtime.close()


@pytest.fixture(scope="module")
def remote(tiny_model):
    async def ask(schema, texts):
        client = Remote(server.url)
        try:
            return await records(schema, RemoteBackend(client, max_tokens=24), texts)
        finally:
            await client.close()

    with ServerThread(tiny_model) as server:
        yield lambda schema, *texts: asyncio.run(ask(schema, texts))


@pytest.fixture(params=["local", "remote"])
def extract(request):
    return request.getfixturevalue(request.param)


def test_both_backends_give_the_same_values_and_evidence(local, remote):
    texts = ["a <1>", "b <2>", " ", 7]
    good, rejected, empty, number = found = local(Code, *texts)
    assert found == remote(Code, *texts)
    assert (good.value, good.error, good.reply.text) == (Code(code="<1>"), None, '{"code": "<1>"}')
    assert good.reply.prompt_tokens > good.reply.completion_tokens > 0
    assert rejected.value is None and rejected.error.startswith("code was rejected")
    assert rejected.result() == Failure(reason=rejected.error, answer='{"code": "<2>"}')
    assert (empty, number) == (Outcome(error="the text is empty"), Outcome(error="it is not text: 7"))


def test_null_is_a_value_and_no_failure(extract):
    (record,) = extract({"type": "null"}, "a")
    assert (record.result(), record.error, record.reply.text) == (None, None, "null")


def test_a_text_that_gives_no_answer_fails_alone(extract):
    absent, long, good = extract(Code, "no code", "<" + "far too long " * 20 + ">", "<1>")
    assert "no span" in absent.error and long.error.startswith("max_tokens") and absent.reply is long.reply is None
    assert good.value == Code(code="<1>")


def test_a_wrong_schema_is_raised(extract):
    with pytest.raises(Refusal, match="thing") as caught:
        extract({"type": "thing"}, "a")
    assert caught.value.param == "schema"


@pytest.mark.full
def test_without_a_chat_template_only_the_text_is_quoted(editable_model):
    edit_json(editable_model / "tokenizer_config.json", chat_template=None)
    runtime, task = Runtime(editable_model, {}), Task(Code, "Find a code like <9>.", "none")
    backend, generator = LocalBackend(runtime), plain_generator(task)
    pipeline = Pipeline(task, backend, Encoders(None), Fitted(components=(generator,)))
    found, absent = (runtime.wait(pipeline.extract(text)) for text in ("a <1>", "none"))
    assert backend.prompt(generator.question("a <1>", task.record)) == "Find a code like <9>.\n\nText: a <1>\nJSON: "
    runtime.close()
    assert found.value == Code(code="<1>") and "no span" in absent.error
