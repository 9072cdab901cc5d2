import asyncio
import subprocess
import sys
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from ferrule import AsyncLLM, Failure, Quote, Refusal, SamplingParams
from tests.support import SMALL


class Ticket(BaseModel):
    """A message to support."""

    customer: Quote = Field(description="The writer's name", max_length=12)
    order: Annotated[Quote, Field(pattern=r"^ORD-\d{5}$")] | None


class Picky(BaseModel):
    code: Quote = Field(pattern=r"^\d{3}$")

    @field_validator("code")
    @classmethod
    def is_known(cls, code):
        return {"111": "one", "222": None}[code] or int("not a number")


def test_instances_come_in_order_and_quote_their_own_text(llm, capsys):
    texts = [f"I am Ada. My order ORD-1234{number} is late." for number in range(5)] + ["I am Bob. My kettle leaks."]
    tickets = llm.extract(iter(texts), Ticket)
    assert [each.order for each in tickets] == [f"ORD-1234{number}" for number in range(5)] + [None]
    assert all(isinstance(each, Ticket) and each.customer in text for each, text in zip(tickets, texts, strict=True))
    assert "6/6" in capsys.readouterr().err


def test_one_failure_loses_nothing_else(llm):
    results = llm.extract(["111", "222", "333", "no digits", "", None, "\ud800", "it is 111"], Picky)
    assert (results[0].code, results[-1].code) == ("one", "one")
    causes = ["code was rejected", "KeyError", "no span", "empty", "not text", "surrogate"]
    for failure, cause in zip(results[1:-1], causes, strict=True):
        assert isinstance(failure, Failure) and not failure and cause in failure.reason
    assert results[1].answer == '{"code": "222"}'


def test_an_answer_that_does_not_fit_is_no_instance(llm):
    class Story(BaseModel):
        story: str

    (result,) = llm.extract(
        "Tell a long story.", Story, sampling_params=SamplingParams(max_tokens=7, logit_bias={2644: 100})
    )
    assert isinstance(result, Failure) and "max_tokens" in result.reason


@pytest.mark.parametrize(
    ("schema", "options", "param"),
    [
        ({"type": "thing"}, {}, "schema"),
        (int, {}, "schema"),
        (Ticket, {"show_schema": "all"}, "show_schema"),
        (Ticket, {"sampling_params": SamplingParams(on_length="close")}, "sampling_params"),
    ],
)
def test_what_is_wrong_for_every_text_is_raised(llm, schema, options, param):
    with pytest.raises(Refusal) as caught:
        llm.extract(["a", "b"], schema, **options)
    assert caught.value.param == param


def test_the_prompt_can_be_inspected(llm, monkeypatch):
    class Node(BaseModel):
        kind: Literal["leaf", "branch"]
        ticket: Ticket | None
        children: list["Node"]

    fields = llm.extraction_prompt("The text.", Node, show_schema="fields")
    assert '- kind ("leaf" or "branch")' in fields and "  - customer (exact quote): The writer's name" in fields
    assert '"$defs"' in llm.extraction_prompt("", Node, show_schema="json")
    assert (
        "kind" not in (bare := llm.extraction_prompt("", Node, show_schema="none", instructions="Do it."))
        and "Do it." in bare
    )
    engine, seen = llm._service.engine, []
    monkeypatch.setattr(engine, "submit", lambda *given, submit=engine.submit: seen.append(given[0]) or submit(*given))
    assert llm.extract("The text.", {"type": "boolean"})[0] in (True, False)
    assert llm._service.model.vocabulary.decode(seen[0].prompt) == llm.extraction_prompt(
        "The text.", {"type": "boolean"}
    )


def test_the_async_api_across_loops(tiny_model):
    llm = AsyncLLM(tiny_model)

    async def overlap():
        records, (result,) = await asyncio.gather(
            llm.extract(["x 111"], Picky), llm.generate("Hi", SamplingParams(max_tokens=3))
        )
        return records[0].code, len(result.outputs[0].token_ids)

    async def close():
        async with llm:
            return await overlap()

    assert asyncio.run(overlap()) == asyncio.run(close()) == ("one", 3)


@pytest.mark.full
def test_a_script_needs_no_main_guard_and_no_close(tmp_path):
    (tmp_path / "script.py").write_text(
        f"import ferrule\nprint('ran')\nprint(ferrule.LLM({SMALL!r}).extract('Hi', {{'const': 7}}, use_tqdm=False))"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n[7]\n", "")


@pytest.mark.full
def test_type_checkers_see_the_api(tmp_path):
    (tmp_path / "use.py").write_text(
        "from ferrule import LLM, Quote\nfrom pydantic import BaseModel\nclass A(BaseModel):\n    x: Quote\n"
        "reveal_type(LLM().extract('', A))\nreveal_type(LLM().classify('', ['a'])[0].probs)\nLLM().chat([], tols=[])\n"
    )
    report = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "use.py"], capture_output=True, text=True).stdout
    assert "use.A | ferrule.extraction.outcome.Failure" in report and "float]" in report and '"tols"' in report
