"""Two engines in one process, with no transport between them."""

import asyncio
from functools import partial

import pytest

from ferrule import SamplingParams
from ferrule.admission.request_input import RequestInput
from ferrule.cluster.handover import Handover
from ferrule.core.settings import Settings
from ferrule.serving.job import Caller
from ferrule.serving.service import Service
from tests.stateful import KINDS
from tests.support import random_checkpoint

INPUT = RequestInput(prompt=list(range(100, 190)), params=SamplingParams(temperature=0, max_tokens=8, logprobs=0))


def hand_over(sending, receiving, spoil=None, seconds=60):
    """The answer after a hand-over, and the receiver's own."""

    async def run():
        giver, taker = Handover(first, seconds), Handover(second, 60)
        await first.start(Caller(id="p"), [INPUT], prepare=partial(Handover.prefill_only, "sent")).result()
        giver.start_deadline("sent")
        assert first.engine.scheduler.pages.held == 5
        while seconds < 60 and giver.is_holding:
            await asyncio.sleep(0.01)

        async def pull(wish):
            async for piece in giver.give(wish | {"ticket": "sent"}):
                yield spoil(piece) if spoil else piece

        (answer,) = await second.start(Caller(id="d"), [INPUT], prepare=partial(taker.take, "got", pull)).result()
        taker.release("got")
        giver.release("sent")
        for service in (first, second):
            scheduler = service.engine.scheduler
            service.engine.call(scheduler.audit).result()
            assert not any(each.pages.held for each in (scheduler, *scheduler.side_caches))
        second.engine.forget_prefixes()
        return answer, (await second.start(Caller(id="own"), [INPUT]).result())[0]

    first, second = Service(Settings(**sending)), Service(Settings(**receiving))
    try:
        return asyncio.run(run())
    finally:
        first.close()
        second.close()


@pytest.mark.parametrize("runner", ["cpu", "torch"])
def test_the_receiver_computes_only_the_last_page(tiny_model, editable_model, runner):
    answer, own = hand_over(*({"model": str(each), "runner": runner} for each in (tiny_model, editable_model)))
    assert (answer.cached_tokens, own.cached_tokens, answer.tokens) == (80, 0, own.tokens)
    expected = [score.logprob for score in own.scores]
    assert [score.logprob for score in answer.scores] == (
        expected if runner == "cpu" else pytest.approx(expected, abs=1e-4)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.full
def test_windows_and_recurrent_states_are_handed_over_too(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("ferrule.cluster.handover._PIECE_BYTES", 3000)  # less than some pages
    random_checkpoint(tmp_path, **KINDS[kind])
    answer, own = hand_over({"model": str(tmp_path)}, {"model": str(tmp_path)})
    assert (answer.cached_tokens, own.cached_tokens, answer.tokens) == (80, 0, own.tokens)
    assert [score.logprob for score in answer.scores] == [score.logprob for score in own.scores]


@pytest.mark.parametrize("fault", ["weights", "layout", "quantization", "cut", "deadline"])
@pytest.mark.full
def test_after_any_failure_the_receiver_computes_the_prompt(tiny_model, tmp_path, fault):
    same = {"model": str(tiny_model)}
    if fault == "weights":
        random_checkpoint(tmp_path, dtype="bfloat16")
    other = {
        "weights": {"model": str(tmp_path)},
        "layout": {"kv_cache_dtype": "float32"},
        "quantization": {"quantization": "none"},
    }
    spoil = (lambda piece: piece[:-1]) if fault == "cut" else None
    answer, own = hand_over(same | other.get(fault, {}), same, spoil, 0.01 if fault == "deadline" else 60)
    assert (answer.cached_tokens, answer.tokens) == (0, own.tokens)
