import time

import pytest

from ferrule import LLM, SamplingParams
from ferrule.engine.pacing import Pacer


@pytest.mark.parametrize(("two_rows", "pays"), [(0.0155, True), (0.022, False)], ids=["dense", "experts"])
def test_an_unlikely_draft_pays_only_where_a_second_row_is_cheap(two_rows, pays):
    pacer = Pacer(512)
    for _ in range(9):
        pacer.record(200, 0.4)
        for rows, seconds in [(1, 0.015)] * 9 + [(2, two_rows)]:
            pacer.record(rows, seconds)
    assert pacer.draft_pays(0.2, 1, 1, 1) == pays
    assert pacer.draft_pays(0.7, 1, 1, 1)


@pytest.mark.parametrize("priorities", [[1, 1], [1, 0]])
def test_steps_are_short_while_priorities_are_mixed(tiny_model, monkeypatch, priorities):
    awaited = []

    def budget(_, is_awaited):
        awaited.append(is_awaited)
        time.sleep(0.02)  # so that the second prompt arrives before the first is done
        return 16

    monkeypatch.setattr(Pacer, "budget", budget)
    prompts = [{"prompt_token_ids": [token] * 400} for token in (5, 6)]
    with LLM(str(tiny_model)) as llm:
        llm.generate(prompts, SamplingParams(max_tokens=1), priority=priorities)
    assert any(awaited[:20]) == (priorities == [1, 0])
