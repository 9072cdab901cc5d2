import asyncio
import json
import subprocess
import sys

import pytest

from ferrule import LLM, FerruleError, Refusal, SamplingParams
from ferrule.runners.protocol import Chunk
from tests.support import CAT, EOS, record

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def write(llm, prompt="The harbour was", **fields):
    return llm.generate(prompt, SamplingParams(**{"temperature": 0, "max_tokens": 6} | fields))[0].outputs[0]


def test_chat_ends_by_itself(llm):
    (result,) = llm.chat(QUESTION, SamplingParams(temperature=0))
    (output,) = result.outputs
    assert "Paris" in output.text and "<|im_end|>" not in output.text
    assert (output.finish_reason, output.token_ids[-1]) == ("stop", EOS)
    assert result.prompt.endswith("<|im_start|>assistant\n")


def test_results_come_in_order_for_text_and_ids(llm, vocabulary):
    prompts = ["One, two, three,", {"prompt_token_ids": vocabulary.encode("A, B, C,")}]
    results = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=1))
    assert [result.outputs[0].text for result in results] == [" four", " D"]
    assert llm.generate([]) == []


def test_a_schema_needs_fewer_passes_than_tokens(llm, monkeypatch):
    runner, passes = llm._service.model.runner, []
    forward = runner.forward
    monkeypatch.setattr(runner, "forward", lambda chunks: passes.append(1) or forward(chunks))
    schema = record(capital_city_of_the_country={"enum": ["Paris", "Rome"]}, is_on_the_coast={"type": "boolean"})
    output = llm.chat(QUESTION, SamplingParams(temperature=0, structured_outputs={"json": schema}))[0].outputs[0]
    assert json.loads(output.text)["capital_city_of_the_country"] == "Paris"
    assert len(passes) <= 5 and len(output.token_ids) > 20


def test_a_schema_may_hold_the_text_of_a_special_token(llm):
    output = write(llm, max_tokens=30, structured_outputs={"json": record(a={"const": "<|im_end|>"})})
    assert json.loads(output.text) == {"a": "<|im_end|>"}


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"stop": "t cat c"}, " ca", "t cat c"),
        ({"stop": ["t cat c"], "include_stop_str_in_output": True}, " cat cat c", "t cat c"),
        ({"stop": " cat", "min_tokens": 2}, " cat cat", " cat"),
        ({"stop_token_ids": [CAT]}, "", CAT),
        ({"stop": " cat cat dog", "max_tokens": 3}, " cat cat cat", None),
    ],
)
def test_stops(llm, fields, text, reason):
    output = write(llm, logit_bias={CAT: 100}, **fields)
    assert (output.text, output.stop_reason) == (text, reason)
    assert output.finish_reason == ("stop" if reason else "length")


def test_min_tokens_and_ignore_eos(llm):
    assert write(llm, logit_bias={EOS: 100}).token_ids == [EOS]
    assert write(llm, logit_bias={EOS: 100}, min_tokens=3).token_ids.index(EOS) == 3
    kept = write(llm, logit_bias={EOS: 100}, ignore_eos=True, skip_special_tokens=False, max_tokens=2)
    assert kept.text == "<|im_end|>" * 2


def test_allowed_ids_and_bad_words(llm):
    assert set(write(llm, allowed_token_ids=[CAT, 100]).token_ids) <= {CAT, 100}
    assert write(llm, "One, two, three,", bad_words=["four"], max_tokens=1).text != " four"
    text = write(llm, "One, two, three,", bad_words=["four, five"]).text
    assert text.startswith(" four,") and "four, five" not in text


@pytest.mark.parametrize("fields", [{"presence_penalty": 1.5}, {"frequency_penalty": 1.9}, {"repetition_penalty": 1.6}])
def test_penalties_against_a_slow_twin(llm, fields):
    runner, vocabulary = llm._service.model.runner, llm._service.model.vocabulary
    prompt, written = vocabulary.encode("no no no yes no no"), []
    output = write(llm, {"prompt_token_ids": prompt}, max_tokens=12, **fields)

    for _ in output.token_ids:
        tokens = prompt + written
        spare_pages = [runner.page_count - 1, runner.page_count - 2]
        logits = runner.logits(runner.forward([Chunk(tokens, 0, spare_pages, [len(tokens) - 1])]), [None])[0]
        for token in set(tokens):
            logits[token] *= fields.get("repetition_penalty", 1) ** (-1 if logits[token] > 0 else 1)
            logits[token] -= fields.get("presence_penalty", 0) * (token in written)
            logits[token] -= fields.get("frequency_penalty", 0) * written.count(token)
        written.append(int(logits.argmax()))
    assert output.token_ids == written != write(llm, {"prompt_token_ids": prompt}, max_tokens=12).token_ids


def test_logprobs_are_the_models_own_for_forced_tokens_too(llm, vocabulary):
    schema = record(is_open={"type": "boolean"})
    output = write(llm, logprobs=2, max_tokens=20, logit_bias={CAT: 50}, structured_outputs={"json": schema})
    whole = {"prompt_token_ids": vocabulary.encode("The harbour was") + output.token_ids}
    (scored,) = llm.generate(whole, SamplingParams(max_tokens=1, prompt_logprobs=2))
    assert output.logprobs == scored.prompt_logprobs[-len(output.token_ids) :]
    assert scored.prompt_logprobs[0] is None


def test_a_refusal_names_its_field_and_spoils_nothing(llm):
    with pytest.raises(Refusal, match="temperature"):
        SamplingParams(temperature=-1)
    changed = SamplingParams()
    changed.top_p = 7
    with pytest.raises(Refusal, match="top_p"):
        llm.generate("Hello", changed)
    with pytest.raises(ValueError, match="prompt_token_ids"):
        llm.generate(["Hello", {"prompt_token_ids": [10**9]}])
    with pytest.raises(Refusal, match="surrogate"):
        llm.generate("\ud800")
    assert write(llm).finish_reason == "length"


def test_it_works_inside_a_running_event_loop(llm):
    async def cell():
        return write(llm)

    assert asyncio.run(cell()) == write(llm)


def test_a_closed_llm_says_so(tiny_model):
    with LLM(tiny_model) as llm:
        pass
    with pytest.raises(FerruleError, match="closed"):
        llm.generate("Hello")


def test_a_script_exits_cleanly_and_never_imports_torch(tiny_model):
    script = "import sys, ferrule; ferrule.LLM(sys.argv[1]).generate('Hi'); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script, tiny_model], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
