import asyncio

import pytest

from ferrule import Refusal, SamplingParams
from tests.support import eventually

ENDLESS = SamplingParams(max_tokens=8000, ignore_eos=True)
CHAT = [{"role": "user", "content": "Describe a lighthouse."}]


def is_idle(llm):
    return not llm._service.jobs and not llm._service.engine.scheduler.pages.held


def test_a_stream_joins_to_the_whole_answer(llm):
    text = {"json": {"type": "string"}}
    params = SamplingParams(seed=3, n=2, max_tokens=12, logprobs=1, structured_outputs=text, on_length="close")
    parts = list(llm.stream(CHAT, params))
    for whole in llm.chat(CHAT, params)[0].outputs:
        own = [part for part in parts if part.index == whole.index]
        assert "".join(part.text for part in own) == whole.text
        assert [table for part in own for table in part.logprobs] == whole.logprobs
        assert [part.finish_reason for part in own] == [None] * (len(own) - 1) + [whole.finish_reason]
        assert own[-1].closed_early == whole.closed_early
    with pytest.raises(Refusal, match="prompt"):
        next(llm.stream(""))


def test_leaving_a_stream_aborts_it(llm):
    for _ in llm.stream("Once", ENDLESS):
        assert not is_idle(llm)
        break
    eventually(lambda: is_idle(llm), 5)


def test_leaving_or_cancelling_aborts_in_asyncio(llm):
    async def leave():
        async for _ in llm._calls.stream(CHAT, ENDLESS):
            break
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(llm._calls.generate(["Once"] * 300, ENDLESS), 0.5)
        await asyncio.to_thread(eventually, lambda: is_idle(llm), 10)

    asyncio.run(leave())
