"""Adapters on both runners, against PEFT."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from ferrule import LLM, LoRARequest, Refusal, SamplingParams, StartupError
from tests.support import (
    SMALL,
    ServerProcess,
    ServerThread,
    edit_json,
    eventually,
    first_choice,
    greedy,
    random_adapter,
    refusal,
    run_cli,
)

PROMPT = list(range(100, 140))
GREEDY = SamplingParams(temperature=0, max_tokens=10, logprobs=0)


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    """Each one's folder, and the tokens that PEFT writes with it."""
    folder = tmp_path_factory.mktemp("adapters")
    models = {
        name: random_adapter(folder / name, tiny_model, seed, r=rank)
        for name, seed, rank in (("a", 1, 4), ("b", 2, 20))
    }
    found = {name: (folder / name, greedy(model, 10, input_ids=PROMPT)) for name, model in models.items()}
    with models["a"].disable_adapter():
        found[None] = None, greedy(models["a"], 10, input_ids=PROMPT)
    assert len({tuple(tokens) for _, tokens in found.values()}) == 3
    return found


@pytest.fixture(scope="module", params=["cpu", "torch"])
def served(request, tiny_model, adapters):
    settings = {"runner": request.param, "dtype": "float32", "served_model_name": "base"}
    with ServerThread(tiny_model, enable_lora=True, lora_modules={"a": adapters["a"][0]}, **settings) as server:
        yield server


@pytest.fixture(autouse=True)
def allow_changes(monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "True")


def tokens(server, **fields):
    return first_choice(server.complete(prompt=PROMPT, max_tokens=10, return_token_ids=True, **fields))["token_ids"]


def load(server, name, path, **fields):
    return server.http.post("/v1/load_lora_adapter", json={"lora_name": name, "lora_path": str(path)} | fields)


@pytest.mark.parametrize("runner", ["cpu", "torch"])
@pytest.mark.full
def test_adapters_of_one_name_share_a_batch_and_no_prefix(tiny_model, adapters, runner):
    order = ["a", None, "b", "b", "a", None]
    requests = [name and LoRARequest("same", 1, adapters[name][0]) for name in order]
    with LLM(tiny_model, enable_lora=True, runner=runner, dtype="float32") as llm:
        first, again = (
            llm.generate([{"prompt_token_ids": PROMPT}] * 6, GREEDY, lora_request=requests) for _ in range(2)
        )
    for results in (first, again):
        assert [each.outputs[0].token_ids for each in results] == [adapters[name][1] for name in order]
    assert {each.num_cached_tokens for each in again} == {32}


def test_an_answer_has_the_same_bits_in_a_mixed_batch(tiny_model, adapters):
    requests = [LoRARequest(name, 1, adapters[name][0]) for name in "abab"]
    prompts = [{"prompt_token_ids": PROMPT[start:]} for start in range(4)]
    with LLM(tiny_model, enable_lora=True, enable_prefix_caching=False) as llm:
        together = llm.generate(prompts, GREEDY, lora_request=requests)
        alone = [
            llm.generate(prompt, GREEDY, lora_request=each)[0] for prompt, each in zip(prompts, requests, strict=True)
        ]
    assert [each.outputs for each in together] == [each.outputs for each in alone]


def test_a_folder_that_is_written_again_is_read_again(tiny_model, adapters, tmp_path):
    with LLM(tiny_model, enable_lora=True, dtype="float32") as llm:
        for name in "ab":
            shutil.copytree(adapters[name][0], tmp_path, dirs_exist_ok=True)
            (result,) = llm.generate({"prompt_token_ids": PROMPT}, GREEDY, lora_request=LoRARequest("x", 1, tmp_path))
            assert result.outputs[0].token_ids == adapters[name][1]


def test_every_way_to_name_one(served, adapters):
    path, expected = adapters["a"]
    for fields in ({"model": "a"}, {"model": "base:a"}, {"lora_path": "a"}, {"lora_path": str(path)}):
        assert tokens(served, **fields) == expected
    assert tokens(served, model="base") == adapters[None][1]
    params = {"temperature": 0, "max_new_tokens": 10}
    batch = served.http.post(
        "/generate", json={"input_ids": [PROMPT] * 2, "lora_path": [None, "a"], "sampling_params": params}
    )
    assert [each["output_ids"] for each in batch.json()] == [adapters[None][1], expected]
    assert served.chat(model="a").json()["model"] == "a"
    assert first_choice(served.chat(model="a", guided_choice=["yes", "no"]))["message"]["content"] in ("yes", "no")
    cards = served.http.get("/v1/models").json()["data"]
    assert [(card["id"], card["parent"]) for card in cards] == [("base", None), ("a", "base")]
    assert served.http.get("/v1/models/a").json() == cards[1]
    for fields in ({"model": "b"}, {"model": "base:b"}, {"lora_path": str(adapters["b"][0])}):
        assert refusal(served.complete(**fields), 404)["param"] == "model"


@pytest.mark.full
def test_load_replace_and_unload_while_in_use(served, adapters):
    assert load(served, "x", adapters["a"][0]).status_code == 200
    assert tokens(served, model="x") == adapters["a"][1]
    assert refusal(load(served, "x", adapters["b"][0]))["param"] == "lora_name"
    assert load(served, "x", adapters["b"][0], load_inplace=True).status_code == 200
    assert tokens(served, model="x") == adapters["b"][1]

    long = {"prompt": PROMPT, "model": "x", "max_tokens": 150, "ignore_eos": True}
    with ThreadPoolExecutor() as pool:
        expected, running = first_choice(served.complete(**long)), pool.submit(served.complete, **long)
        eventually(lambda: served.metric("vllm:lora_requests_info", running_lora_adapters="x"))
        assert served.http.post("/v1/unload_lora_adapter", json={"lora_name": "x"}).status_code == 200
        assert first_choice(running.result()) == expected
    refusal(served.complete(model="x"), 404)
    refusal(served.http.post("/v1/unload_lora_adapter", json={"lora_name": "x"}), 404)
    served.wait_until_idle()


def test_changes_are_off_by_default(served, adapters, monkeypatch):
    monkeypatch.delenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING")
    assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING" in refusal(load(served, "x", adapters["a"][0]))["message"]


def change_a_tensor(change):
    def damage(folder):
        tensors = load_file(folder / "adapter_model.safetensors")
        name = min(tensors)
        save_file(change(name, tensors.pop(name).copy()) | tensors, folder / "adapter_model.safetensors")

    return damage


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"r": 8}, "at rank 8"),
        ({"r": 128}, "--max-lora-rank"),
        ({"r": "4"}, "for r"),
        ({"rank_pattern": {"(": 1}}, "rank_pattern"),
        ({"base_model_name_or_path": "meta-llama/Llama-3.2-1B"}, "Llama-3.2-1B"),
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "IA3"}, "peft_type"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"init_lora_weights": "astra"}, "init_lora_weights"),
        ({"init_lora_weights": "a way of the future"}, "init_lora_weights"),
        ({"kasa_config": {"beta": 0.1}}, "kasa_config"),
        ({"an_option_of_the_future": 2}, "an_option_of_the_future"),
        (change_a_tensor(lambda name, values: {name: values[:, :9].copy()}), "down_proj.lora_A"),
        (change_a_tensor(lambda name, values: {name: values * np.inf}), "not finite"),
        (change_a_tensor(lambda name, values: {}), "lacks"),
        (change_a_tensor(lambda name, values: {name.replace("layers.0", "layers.7"): values}), "layers.7"),
        (lambda folder: (folder / "adapter_model.safetensors").write_bytes(b"12345"), "damaged"),
        (lambda folder: (folder / "adapter_config.json").unlink(), "adapter_config.json"),
    ],
)
def test_a_wrong_adapter_is_refused_by_name(served, adapters, tmp_path, damage, named):
    shutil.copytree(adapters["a"][0], tmp_path, dirs_exist_ok=True)
    damage(tmp_path) if callable(damage) else edit_json(tmp_path / "adapter_config.json", **damage)
    assert named in refusal(load(served, "a", tmp_path, load_inplace=True))["message"]
    assert tokens(served, model="a") == adapters["a"][1]


def test_an_adapter_that_overflows_harms_no_later_request(served, adapters, tmp_path):
    shutil.copytree(adapters["a"][0], tmp_path, dirs_exist_ok=True)
    huge = {name: values * 1e30 for name, values in load_file(tmp_path / "adapter_model.safetensors").items()}
    save_file(huge, tmp_path / "adapter_model.safetensors")
    load(served, "a", tmp_path, load_inplace=True)
    served.complete(prompt=PROMPT * 4, model="a")
    load(served, "a", adapters["a"][0], load_inplace=True)
    served.http.post("/reset_prefix_cache")
    assert tokens(served) == adapters[None][1]


def test_the_launch_and_the_library_name_what_is_wrong(llm, adapters):
    with pytest.raises(Refusal, match=r"lora_request.*--enable-lora"):
        llm.generate("Hello", lora_request=LoRARequest("a", 1, adapters["a"][0]))
    with pytest.raises(StartupError, match=r"--lora-modules a.*shape"):
        LLM(SMALL, enable_lora=True, lora_modules={"a": adapters["a"][0]})


@pytest.mark.full
def test_the_log_names_the_adapter_and_replays_it(tiny_model, adapters, tmp_path):
    flags = [
        "--log-requests",
        "--log-requests-level",
        3,
        "--log-requests-format",
        "json",
        "--log-requests-target",
        tmp_path,
    ]
    with ServerProcess(tiny_model, "--enable-lora", "--lora-modules", f"a={adapters['a'][0]}", *flags) as server:
        first_choice(server.http.post("/v1/completions", json={"model": "a", "prompt": ["Hello", "Hi"]}))
        (log,) = tmp_path.iterdir()
        eventually(lambda: "request.finished" in log.read_text())
        assert json.loads(log.read_text().splitlines()[-1])["obj"]["lora_path"] == ["a", "a"]
        assert "1 same, 0 differ" in run_cli("replay", shutil.copy(log, tmp_path / "copy"), "--url", server.url).stdout
