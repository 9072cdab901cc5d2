"""Whatever a model's layers keep, an answer has the same bits however it came to be computed."""

import itertools
import random

import pytest

from ferrule import LLM, SamplingParams
from ferrule.engine.pacing import Pacer
from ferrule.engine.shares import Shares
from ferrule.engine.writer import Writer
from ferrule.runners.protocol import cache_bytes
from tests.stateful import KINDS
from tests.support import eventually, random_checkpoint, record

pytestmark = pytest.mark.full

_RNG = random.Random(0)
INSTRUCTION = _RNG.choices(range(100, 900), k=200)
PROMPTS = [{"prompt_token_ids": INSTRUCTION + _RNG.choices(range(100, 110), k=count)} for count in (9, 24, 60, 8, 33)]
SCHEMA = record(keeper={"type": "string", "maxLength": 12}, ships={"enum": ["none at all", "a good many"]})
PARAMS = [
    SamplingParams(max_tokens=30, logprobs=2, seed=7, ignore_eos=True, **fields)
    for fields in (
        {"temperature": 0, "allowed_token_ids": [101, 102]},  # so that guesses are often right
        {"temperature": 1, "n": 2},
        {"temperature": 1, "allowed_token_ids": [101, 102, 103]},
        {"temperature": 0.7, "structured_outputs": {"json": SCHEMA}},
        {"temperature": 1, "prompt_logprobs": 1},
    )
]


def answers(results):
    return [(result.outputs, result.prompt_logprobs) for result in results]


def assert_nothing_is_held(llm):
    scheduler = llm._service.engine.scheduler

    def held():
        scheduler.audit()
        return scheduler.pages.held + sum(cache.pages.held for cache in scheduler.side_caches)

    assert scheduler.side_caches
    eventually(lambda: llm._service.engine.call(held).result() == 0)


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    random_checkpoint(folder, **KINDS[request.param])
    return str(folder)


@pytest.fixture(scope="module")
def alone(model):
    with LLM(model, threads=2, enable_prefix_caching=False, speculation=False) as llm:
        return answers(llm.generate(prompt, params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True))


@pytest.fixture(scope="module")
def shared_llm(model):
    with LLM(model, threads=2) as llm:
        yield llm


@pytest.fixture
def llm(shared_llm):
    shared_llm._service.engine.forget_prefixes().result()
    yield shared_llm
    assert_nothing_is_held(shared_llm)


def test_in_a_batch_and_then_from_the_cache(llm, alone):
    first, again = llm.generate(PROMPTS, PARAMS), llm.generate(PROMPTS, PARAMS)
    assert answers(first) == answers(again) == alone
    assert [result.num_cached_tokens for result in again] == [208, 208, 256, 192, 0]


def test_the_second_request_computes_at_most_16_tokens_of_a_shared_instruction_again(llm, monkeypatch):
    runner, computed = llm._service.model.runner, []
    forward = runner.forward
    llm.generate(PROMPTS[2], PARAMS[1])
    monkeypatch.setattr(runner, "forward", lambda chunks: computed.extend(chunks) or forward(chunks))
    llm.generate(PROMPTS[1], PARAMS[0])
    assert len(INSTRUCTION) - min(chunk.start for chunk in computed) == 8


def test_with_guesses_that_are_right_and_wrong(llm, alone, monkeypatch):
    monkeypatch.setattr(Pacer, "draft_pays", lambda *_: True)
    verdicts = set()
    monkeypatch.setattr("ferrule.engine.speculation.Drafter.learn", lambda _, source, right: verdicts.add(right))
    assert answers(llm.generate(PROMPTS, PARAMS)) == alone
    assert verdicts == {True, False}


def test_when_rows_go_unread_or_wait_for_a_slow_grammar(llm, alone, monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(Pacer, "draft_pays", lambda *_: True)
    monkeypatch.setattr(Shares, "is_used_up", lambda *_: rng.random() < 0.2)
    monkeypatch.setattr(Writer, "is_slow", property(lambda _: rng.random() < 0.3))
    assert answers(llm.generate(PROMPTS, PARAMS)) == alone


def test_after_an_abort(llm, alone):
    stream = llm.stream(PROMPTS[2], SamplingParams(max_tokens=200, ignore_eos=True))
    next(stream)
    stream.close()
    assert answers(llm.generate(PROMPTS, PARAMS)) == alone


@pytest.mark.parametrize("caching", [True, False])
def test_on_one_thread_in_small_chunks_and_preempted(model, alone, caching):
    with LLM(model, threads=1, max_num_batched_tokens=7, enable_prefix_caching=caching) as llm:
        scheduler = llm._service.engine.scheduler
        schedule, decoding_steps = scheduler.schedule, itertools.count()

        def preempt_and_schedule(*budget):
            if any(each.decoding for each in scheduler.running) and next(decoding_steps) in (3, 4, 9, 17, 18, 25):
                scheduler._preempt(scheduler.running[-1])
            return schedule(*budget)

        scheduler.schedule = preempt_and_schedule
        assert answers(llm.generate(PROMPTS, PARAMS)) == alone
        assert scheduler.preemptions > 0
        assert_nothing_is_held(llm)


def test_in_memory_for_little_more_than_one_sequence(model, alone, shared_llm):
    runner = shared_llm._service.model.runner
    memory = 19 * runner.page_bytes + (7 * runner.windows.store.page_bytes if runner.windows else 0)
    memory += 3 * runner.states.store.page_bytes if runner.states else 0
    with LLM(model, kv_cache_memory_bytes=memory, max_model_len=304) as llm:
        assert cache_bytes(llm._service.model.runner) <= memory
        assert answers(llm.generate(PROMPTS, PARAMS)) == alone
        assert_nothing_is_held(llm)
