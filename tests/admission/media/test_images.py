import json
import shutil
import threading

import anthropic
import ollama
import pytest
import torch
import transformers
import typesafe_sdk

from ferrule import LLM, Refusal, SamplingParams
from ferrule.core.settings import ServerSettings
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.torch.towers import Tower
from tests.pictures import data_url, disc, saved
from tests.support import (
    ServerThread,
    eventually,
    first_choice,
    greedy,
    post_and_never_read,
    record,
    reference,
    refusal,
)

VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GREEDY = SamplingParams(temperature=0, max_tokens=8)
EXACT = {"quantization": "none", "kv_cache_dtype": "float32"}
RED, BLUE = disc("red"), disc("blue")


@pytest.fixture(scope="module")
def tiny_vlm(tmp_path_factory):
    """SmolVLM's processor around small random weights."""
    checkpoint, folder = Checkpoint(VLM), tmp_path_factory.mktemp("vlm")
    checkpoint.complete(with_code=False)
    shutil.copytree(checkpoint.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    config = transformers.AutoConfig.from_pretrained(folder)
    small = {"hidden_size": 48, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 3}
    config.text_config.update(small | {"head_dim": 16, "initializer_range": 0.3})
    config.vision_config.update(small)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config, dtype="float32").save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def served(tiny_vlm):
    settings = {"mm_processor_kwargs": {"do_image_splitting": False}, "mm_processor_cache_gb": 40_000 / 2**30}
    with ServerThread(tiny_vlm, max_model_len=400, **settings) as server:
        yield server


def test_questions_are_asked_about_an_image_through_each_client(served):
    name, questions = served.service.settings.name, {"red": {"type": "noul", "instructions": "Is it red?"}}

    def by_ollama(image):
        return (
            ollama.Client(served.url)
            .systemone(name, "See (image 1)", questions, images=[saved(image)])
            .answers["red"]
            .noul
        )

    with typesafe_sdk.TypeSafeClient(base_url=served.url, api_key="none") as client:
        by_typesafe = client.system_one(
            "See <the disc>", questions, assets={"<the disc>": typesafe_sdk.Image(saved(RED))}
        )
    content = [{"type": "input_image", "image_url": data_url(RED)}, {"type": "input_text", "text": "See (image 1)"}]
    body = {
        "input": [{"role": "user", "content": content}],
        "questions": [{"type": "predicate", "instructions": "Is it red?"}],
    }
    by_openai = served.http.post("/v1/decisions", json=body).json()["answers"][0]["probability"]
    assert by_typesafe.answers["red"].noul == by_openai == by_ollama(RED) != by_ollama(BLUE)


def part(image, **more):
    return {"type": "image_url", "image_url": None if image is None else {"url": data_url(image)}} | more


def asking(*parts):
    return [
        {
            "role": "user",
            "content": [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts],
        }
    ]


def assert_like_generate(llm, model, processor, *parts):
    (result,) = llm.chat(asking(*(each if isinstance(each, str) else part(each) for each in parts)), GREEDY)
    messages = asking(*(each if isinstance(each, str) else {"type": "image", "image": each} for each in parts))
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    assert result.prompt_token_ids == inputs["input_ids"][0].tolist()
    assert result.outputs[0].token_ids == greedy(model, 8, **inputs)


def test_the_real_model_sees_in_prompt_order_and_writes_json():
    processor = transformers.AutoProcessor.from_pretrained(VLM, do_image_splitting=False)
    schema = record(color={"enum": ["green", "red", "blue"]})
    with LLM(VLM, mm_processor_kwargs={"do_image_splitting": False}, **EXACT) as llm:
        assert_like_generate(llm, reference(VLM, "AutoModelForImageTextToText"), processor, RED, "and", BLUE, "Colors?")
        questions = [asking(part(each), "What color is the circle? Answer in JSON.") for each in (BLUE, RED)]
        results = llm.chat(questions, SamplingParams(temperature=0, structured_outputs={"json": schema}))
    assert [json.loads(each.outputs[0].text) for each in results] == [{"color": "blue"}, {"color": "red"}]


def test_tiled_images_match_transformers_in_either_order(tiny_vlm):
    size, wide = {"size": {"longest_edge": 1024}}, disc("red", (300, 100))
    model, processor = (
        reference(tiny_vlm, "AutoModelForImageTextToText"),
        transformers.AutoProcessor.from_pretrained(tiny_vlm, **size),
    )
    with LLM(tiny_vlm, mm_processor_kwargs=size, max_num_batched_tokens=50, **EXACT) as llm:
        for parts in ((wide, BLUE, "Compare."), (BLUE, wide, "Compare."), (RED, wide, "Compare."), ("No image.",)):
            assert_like_generate(llm, model, processor, *parts)


def answer(server, *parts, **fields):
    reply = server.chat(messages=asking(*parts), logprobs=True, max_tokens=2, **fields)
    logprobs = [round(each["logprob"], 3) for each in first_choice(reply)["logprobs"]["content"]]
    return pytest.approx(logprobs, abs=0.003), reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_caches_uuids_and_salts(served):
    served.http.post("/reset_mm_cache")
    served.http.post("/reset_prefix_cache")
    hits, queries = (served.metric(f"vllm:mm_cache_{name}_total") for name in ("hits", "queries"))
    (red, _), (blue, blue_cached) = answer(served, part(RED)), answer(served, part(BLUE))
    assert red.expected != blue and blue_cached == 0
    assert answer(served, part(RED))[1] == 64
    assert (
        served.metric("vllm:mm_cache_hits_total") - hits == 1
        and served.metric("vllm:mm_cache_queries_total") - queries == 3
    )

    answer(served, part(RED, uuid="u"), cache_salt="mine")
    assert answer(served, part(None, uuid="u"), cache_salt="mine")[0].expected == red
    assert "uuid" in refusal(served.chat(messages=asking(part(None, uuid="u")), cache_salt="yours"))["message"]
    assert answer(served, part(BLUE, uuid="u"), cache_salt="yours")[0].expected == blue
    assert 0 < served.metric("ferrule_mm_cache_bytes") <= 40_000

    served.http.post("/reset_mm_cache")
    refusal(served.chat(messages=asking(part(None, uuid="u")), cache_salt="mine"))
    assert answer(served, part(BLUE, uuid="u"), cache_salt="mine")[0].expected == blue  # not the pages of the old one


def test_each_key_has_its_own_images(tiny_vlm):
    keys, whole = ServerSettings(api_key=["ours", "theirs"]), {"do_image_splitting": False}
    with ServerThread(tiny_vlm, keys, max_model_len=400, mm_processor_kwargs=whole) as server:
        server.http.headers["Authorization"] = "Bearer ours"
        red, _ = answer(server, part(RED, uuid="u"))
        server.http.headers["Authorization"] = "Bearer theirs"
        assert "uuid" in refusal(server.chat(messages=asking(part(None, uuid="u"))))["message"]
        assert answer(server, part(RED))[1] == 0
        assert answer(server, part(BLUE, uuid="u"))[0].expected != red
        server.http.post("/reset_mm_cache")
        server.http.headers["Authorization"] = "Bearer ours"
        assert answer(server, part(None, uuid="u"))[0].expected == red


def test_the_other_routes(served):
    count = served.chat(messages=asking(part(RED))).json()["usage"]["prompt_tokens"]
    assert served.http.post("/tokenize", json={"messages": asking(part(RED))}).json()["count"] == count > 64
    body = {
        "input": asking({"type": "input_image", "image_url": data_url(RED), "detail": "auto"}),
        "max_output_tokens": 1,
    }
    assert served.http.post("/v1/responses", json=body).json()["usage"]["input_tokens"] == count
    body = {"text": ["<image>", "<image><image>"], "image_data": [data_url(RED).split(",")[1], [data_url(RED)] * 2]}
    replies = served.http.post("/generate", json=body | {"sampling_params": {"max_new_tokens": 1}}).json()
    assert [each["meta_info"]["prompt_tokens"] for each in replies] == [67, 134]


@pytest.mark.parametrize(
    ("parts", "fields", "named"),
    [
        ([part(RED), part(saved(RED)[:60])], {}, "Image 1 is damaged"),
        ([{"type": "image_url", "image_url": {"url": "data:image/png;base64,%%"}}], {}, "base64"),
        ([{"type": "image_url", "image_url": {"url": 5}}], {}, "should be"),
        ([part(RED, uuid=5)], {}, "uuids"),
        ([part(RED)] * 7, {}, "maximum context length"),
        ([part(RED), "word " * 350], {}, "maximum context length"),
        ([part(RED)], {"truncate_prompt_tokens": 20}, "truncate_prompt_tokens"),
        ([{"type": "input_audio", "input_audio": {}}], {}, "only text and images"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(served, parts, fields, named):
    assert named in refusal(served.chat(messages=asking(*parts), stream=True, **fields))["message"]


def test_a_placeholder_in_a_users_text_stays_text(served):
    assert answer(served, part(RED), "<image>")[0].expected != answer(served, part(RED))[0]


def test_prompt_dicts_and_their_uuids(tiny_vlm, llm):
    prompt = {"prompt": "<image><image>", "multi_modal_data": {"image": [RED, saved(BLUE)]}}
    with LLM(tiny_vlm, mm_processor_kwargs={"do_image_splitting": False}) as seeing:
        expected = seeing.generate(prompt | {"multi_modal_uuids": {"image": ["r", None]}}, GREEDY)[0].outputs
        omitted = {"multi_modal_data": {"image": [None, BLUE]}, "multi_modal_uuids": {"image": ["r", None]}}
        assert seeing.generate(prompt | omitted, GREEDY)[0].outputs == expected
        assert seeing.generate(prompt | {"multi_modal_uuids": {}}, GREEDY)[0].outputs == expected
        for wrong in ({"image": ["r"]}, {"image": [None] * 3}, {"audio": []}, ["r", "b"]):
            with pytest.raises(Refusal) as caught:
                seeing.generate(prompt | {"multi_modal_uuids": wrong})
            assert caught.value.param == "multi_modal_uuids"
        counts = seeing.stat_mm_cache()
        assert (counts["queries"], counts["hits"]) == (6, 2) and counts["bytes"] > 0  # the uuid, and the same file
        seeing.reset_mm_cache()
        with pytest.raises(Refusal, match="no uuid that is cached"):
            seeing.generate(prompt | omitted, GREEDY)
    with pytest.raises(Refusal, match=r"multi_modal_data.*only text"):
        llm.generate(prompt)


def test_ids_are_per_request_with_both_caches_off(tiny_vlm, tmp_path):
    settings = {
        "mm_processor_cache_gb": 0,
        "enable_prefix_caching": False,
        "mm_processor_kwargs": {"do_image_splitting": False},
    }
    log = {"log_requests": True, "log_requests_format": "json", "log_requests_target": [str(tmp_path)]}
    prompt = {
        "prompt": "<image><image>",
        "multi_modal_data": {"image": [RED, BLUE]},
        "multi_modal_uuids": {"image": ["one"]},
    }
    with LLM(tiny_vlm, **settings, **log) as llm:
        (result,) = llm.generate(prompt, GREEDY)
    logged = json.loads(next(tmp_path.iterdir()).read_text().splitlines()[-1])
    assert logged["obj"]["mm_hashes"] == [f"{result.request_id}-image-{index}" for index in range(2)]


def test_text_flows_past_an_image_and_a_disconnect_stops_its_encoding(served, monkeypatch):
    began, release, encode = [], threading.Event(), Tower._encode
    monkeypatch.setattr(Tower, "_encode", lambda *tile: began.append(1) or (release.wait(60) and encode(*tile)))
    with post_and_never_read(
        served.address, "/v1/chat/completions", {"messages": asking(part(disc("teal")), part(disc("tan")))}
    ):
        eventually(lambda: began)
        first_choice(served.chat())
    served.wait_until_idle()
    release.set()
    assert len(began) == 1


def test_anthropics_and_ollamas_clients_show_the_same_picture(served):
    expected = first_choice(served.chat(messages=asking(part(RED), "What is it?"), max_tokens=6))["message"]["content"]
    source = {"type": "base64", "media_type": "image/png", "data": data_url(RED).partition(",")[2]}
    reply = anthropic.Anthropic(base_url=served.url, api_key="none").messages.create(
        model="",
        messages=asking({"type": "image", "source": source}, "What is it?"),
        max_tokens=6,
        extra_body={"temperature": 0},
    )
    assert reply.content[0].text == expected
    client, name, options = (
        ollama.Client(host=served.url),
        served.service.settings.name,
        {"temperature": 0, "num_predict": 6},
    )
    asked = [{"role": "user", "content": "What is it?", "images": [source["data"]]}]
    assert client.chat(name, asked, options=options).message.content == expected
    assert client.generate(name, "What is it?", images=[source["data"]], options=options).response == expected
    assert "vision" in client.show(name).capabilities
