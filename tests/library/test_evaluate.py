import asyncio

import pytest
from pydantic import BaseModel, Field

from ferrule import LLM, AsyncLLM, Evaluation, Quote, Refusal


class Code(BaseModel):
    code: Quote = Field(pattern="^<.>$")


# Each text has one span that fits, so even a random model's answer is known.
LABELLED = [{"text": f"It is <{n}>", "data": {"code": f"<{n}>"}} for n in range(3)]
LABELLED += [{"text": "It is <a>", "data": {"code": "<b>"}}]


def test_evaluate(tiny_model):
    with LLM(str(tiny_model), encoder=None) as llm:
        with pytest.warns(UserWarning) as warnings:
            result = llm.evaluate(iter(LABELLED), Code, examples=iter(LABELLED[:1]), use_tqdm=False)
        with pytest.raises(Refusal, match="labelled"):
            llm.evaluate(["a text alone"], Code)
    assert isinstance(result, Evaluation) and (result.rows, result.f1, result.calibrated) == (4, 0.75, False)
    assert [each["given"] for each in result.wrong] == [{"code": "<a>"}] and "0.750 (" in str(result)
    notices = " ".join(str(each.message) for each in warnings)
    assert "item 4, cannot be answered rightly" in notices and "1 of the 4 test texts" in notices


@pytest.mark.filterwarnings("ignore:With fewer than")
def test_evaluate_with_asyncio(tiny_model):
    async def evaluate():
        async with AsyncLLM(str(tiny_model)) as llm:
            return await llm.evaluate(LABELLED[:3], Code.model_json_schema(), use_tqdm=False)

    assert asyncio.run(evaluate()).records_right == 1
