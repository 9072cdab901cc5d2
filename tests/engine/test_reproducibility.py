"""An answer has the same bits however it came to be computed."""

import pytest

from ferrule import LLM, SamplingParams
from tests.support import SMALL, random_checkpoint, record

STEM = "The lighthouse keeper wrote down the wind, the tide and the name of every ship that passed. " * 2
SCHEMA = record(keeper={"type": "string", "maxLength": 20}, ships={"type": "integer", "maximum": 99, "minimum": 0})
PROMPTS = [f"{STEM}On day {day} he" for day in range(5)]
PARAMS = [
    SamplingParams(max_tokens=40, logprobs=3, seed=7, ignore_eos=True, **fields)
    for fields in (
        {"temperature": 0},
        {"temperature": 1, "n": 2},
        {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "repetition_penalty": 1.2, "frequency_penalty": 0.5},
        {"temperature": 0.7, "structured_outputs": {"json": SCHEMA}},
        {"temperature": 1, "min_p": 0.05, "prompt_logprobs": 2},
    )
]


def answers(results):
    return [(result.outputs, result.prompt_logprobs) for result in results]


@pytest.fixture(scope="module")
def alone():
    with LLM(SMALL, threads=2, enable_prefix_caching=False, speculation=False) as llm:
        return answers(llm.generate(prompt, params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True))


def test_in_a_batch_and_then_from_the_cache(alone, llm):
    assert answers(llm.generate(PROMPTS, PARAMS)) == alone
    again = llm.generate(PROMPTS, PARAMS)
    assert [result.num_cached_tokens for result in again] == [32, 32, 32, 32, 0]
    assert answers(again) == alone


def test_on_one_thread_in_small_chunks(alone):
    with LLM(SMALL, threads=1, max_num_batched_tokens=7) as llm:
        assert answers(llm.generate(PROMPTS, PARAMS)) == alone


@pytest.mark.parametrize("caching", [True, False])
def test_after_preemption(alone, caching):
    with LLM(SMALL, kv_cache_memory_bytes=4_000_000, enable_prefix_caching=caching) as llm:
        assert answers(llm.generate(PROMPTS, PARAMS)) == alone
        scheduler = llm._service.engine.scheduler
        assert scheduler.preemptions > 0
        assert scheduler.pages.held == 0


@pytest.mark.full
def test_a_mixture_of_experts(tmp_path):
    random_checkpoint(tmp_path, "GraniteMoe", num_local_experts=7, num_experts_per_tok=3)
    with LLM(tmp_path, threads=1, enable_prefix_caching=False, speculation=False) as llm:
        alone = answers(llm.generate(prompt, params)[0] for prompt, params in zip(PROMPTS, PARAMS, strict=True))
    with LLM(tmp_path, threads=2, max_num_batched_tokens=29, kv_cache_memory_bytes=100_000) as llm:
        for _ in "cold", "cached":
            assert answers(llm.generate(PROMPTS, PARAMS)) == alone
        assert llm._service.engine.scheduler.preemptions > 0


def test_asking_for_logprobs_changes_no_token(alone, llm):
    plain = [params.model_copy(update={"logprobs": None, "prompt_logprobs": None}) for params in PARAMS]
    for result, (outputs, _) in zip(llm.generate(PROMPTS, plain), alone, strict=True):
        assert [output.token_ids for output in result.outputs] == [output.token_ids for output in outputs]


def test_choices_and_seeds_differ(alone, llm):
    first, second = alone[1][0]
    unseeded = llm.generate([PROMPTS[0]] * 2, SamplingParams(max_tokens=24, temperature=1.5, ignore_eos=True))
    assert first.text != second.text
    assert unseeded[0].outputs[0].text != unseeded[1].outputs[0].text
