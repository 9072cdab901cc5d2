import json

import pytest
import transformers

from ferrule import LLM, Refusal, SamplingParams
from tests.support import ServerThread, events, first_choice, greedy, reference, refusal

T5 = "google/flan-t5-small"
PROMPTS = [
    "Translate to German: The house is wonderful.",
    "Who wrote Hamlet?",
    "Summarize: " + "The sea was calm. " * 30,
]


@pytest.fixture(scope="module")
def served():
    with ServerThread(T5) as server:
        yield server


def test_a_batch_matches_transformers_and_the_python_api_takes_both_prompts():
    model, tokenizer = reference(T5, "AutoModelForSeq2SeqLM"), transformers.AutoTokenizer.from_pretrained(T5)
    begun = tokenizer("Dieses Haus " * 12, add_special_tokens=False).input_ids
    both = [{"encoder_prompt": {"prompt": text}, "decoder_prompt": {"prompt_token_ids": begun}} for text in PROMPTS[:2]]
    with LLM(T5, max_num_batched_tokens=20) as llm:
        results = llm.generate([*PROMPTS, *both, both[0]], SamplingParams(temperature=0, max_tokens=20, n=2))
        with pytest.raises(Refusal, match="prompt_embeds"):
            llm.generate({"prompt_embeds": [[0.0] * 512]})
    for text, result in zip(PROMPTS, results, strict=False):
        expected = greedy(model, 20, input_ids=tokenizer(text).input_ids)
        assert [each.token_ids for each in result.outputs] == [expected] * 2
        assert result.outputs[0].text == tokenizer.decode(expected, skip_special_tokens=True)
    for text, result in zip([*PROMPTS[:2], PROMPTS[0]], results[3:], strict=True):
        expected = greedy(model, 20, input_ids=tokenizer(text).input_ids, decoder_input_ids=[0, *begun])
        assert result.outputs[0].token_ids == expected


@pytest.mark.parametrize(
    ("prompt", "constraint", "expected"),
    [
        (
            "Review: I loved every minute. Is it positive or negative?",
            {"guided_choice": ["negative", "positive"]},
            "positive",
        ),
        (
            "Review: Dull and awful. Is it positive or negative?",
            {"guided_choice": ["negative", "positive"]},
            "negative",
        ),
        ("Ada is 36 years old. How old is Ada?", {"guided_json": {"type": "integer"}}, "36"),
        ("Ada lives in Paris. Where does Ada live?", {"guided_regex": "[A-Z][a-z]+", "stop": "."}, "Paris"),
        ("Ada lives in Paris. Where does Ada live?", {"guided_grammar": 'start: "Rome" | "Paris"'}, "Paris"),
    ],
)
def test_constraints_let_the_model_begin_a_word_as_it_does(served, prompt, constraint, expected):
    assert first_choice(served.complete(prompt=prompt, **constraint))["text"] == expected
    assert (
        "".join(
            each["choices"][0]["text"] for each in events(served.complete(prompt=prompt, stream=True, **constraint))
        )
        == expected
    )


def test_closing_and_what_its_vocabulary_cannot_write(served):
    text = {"type": "string", "minLength": 3}
    choice = first_choice(served.complete(prompt=PROMPTS[2], guided_json=text, max_tokens=6, on_length="close"))
    assert len(json.loads(choice["text"])) >= 3
    assert "this model" in refusal(served.complete(guided_json={"type": "object"}))["message"]


def test_each_prompt_is_checked_for_length(served, server):
    assert (
        served.complete(prompt=[5] * 512, decoder_prompt=[6] * 500, max_tokens=11).json()["usage"]["prompt_tokens"]
        == 1013
    )
    assert refusal(served.complete(prompt=[5] * 513))["param"] == "prompt"
    assert refusal(served.complete(prompt=[]))["param"] == "prompt"
    assert refusal(served.complete(decoder_prompt=[6] * 512))["param"] == "decoder_prompt"
    assert refusal(served.complete(decoder_prompt=[-1]))["param"] == "decoder_prompt"
    assert refusal(served.complete(decoder_prompt=[6] * 500, max_tokens=12))["param"] == "max_tokens"
    assert refusal(server.complete(decoder_prompt="Hi"))["param"] == "decoder_prompt"


def test_an_abort_frees_the_encoders_state(served):
    body = {"prompt": "Count", "max_tokens": 500, "ignore_eos": True, "stream": True}
    with served.http.stream("POST", "/v1/completions", json=body) as reply:
        next(reply.iter_lines())
    assert served.http.get("/health_generate").status_code == 200
    served.wait_until_idle()
    assert not served.service.model.runner._memories


def test_little_memory_limits_how_many_sources_are_held(monkeypatch):
    monkeypatch.setattr("ferrule.core.machine.available_memory", lambda: 400 << 20)
    with LLM(T5) as llm:
        assert llm._service.engine.scheduler.max_running == 8  # a quarter of it, at 12.6 MB each
        assert len(llm.generate(["Hi"] * 12, SamplingParams(max_tokens=2))) == 12
