import pytest

from ferrule import LLM, Refusal, SamplingParams
from tests.support import EMBEDDER, eventually

ONE = SamplingParams(max_tokens=1)
IDS = {"prompt_token_ids": [5, 6, 7, 8]}


@pytest.fixture(scope="module")
def single(tiny_model):
    with LLM(str(tiny_model), max_num_seqs=1) as llm:
        yield llm


def test_the_urgent_prompts_of_a_long_call_go_first(single, monkeypatch):
    submitted, submit = [], single._service.engine.submit
    monkeypatch.setattr(single._service.engine, "submit", lambda *sent: (submitted.append(sent[0]), submit(*sent)))
    prompts = [{"prompt_token_ids": [token]} for token in range(20, 28)]
    results = single.generate(prompts, ONE, priority=[0] * 7 + [-1])
    assert [result.prompt_token_ids for result in results] == [[token] for token in range(20, 28)]
    assert ((27,), -1) in [(request.prompt, request.priority) for request in submitted[:2]]
    list(single.stream(IDS, ONE, priority=3))
    assert submitted[-1].priority == 3


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"truncation": True, "max_length": 2}, [5, 6]),
        ({"truncate_prompt_tokens": 2}, [7, 8]),
        ({"truncation": False, "max_length": 2}, [5, 6, 7, 8]),
    ],
)
def test_truncation(single, given, kept):
    assert single.generate(IDS, ONE, tokenization_kwargs=given)[0].prompt_token_ids == kept


@pytest.mark.parametrize(
    "wrong",
    [
        {"priority": [1, 2]},
        {"priority": 1.5},
        {"tokenization_kwargs": {"padding": True}},
        {"tokenization_kwargs": {"max_length": 0}},
        {"tokenization_kwargs": {"truncation": "only_second"}},
        {"trace_headers": {"traceparent": 1}},
    ],
)
def test_a_wrong_argument_is_named(single, wrong):
    with pytest.raises(Refusal) as caught:
        single.generate(IDS, ONE, **wrong)
    assert [caught.value.param] == list(wrong)


def test_a_model_without_images_has_an_empty_cache(single):
    single.reset_mm_cache()
    assert single.stat_mm_cache() == {"queries": 0, "hits": 0, "bytes": 0}


def test_an_embedding_takes_them_and_is_logged_as_one(tmp_path):
    with LLM(EMBEDDER, log_requests=True, log_requests_target=[str(tmp_path)]) as llm:
        (result,) = llm.embed("fog", tokenization_kwargs={"add_special_tokens": False}, priority=2)
        log = eventually(lambda: "".join(file.read_text() for file in tmp_path.iterdir()))
    assert len(result.prompt_token_ids) == 1 and "obj=EmbeddingReqInput(" in log and "priority=2" in log
