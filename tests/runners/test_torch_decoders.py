"""The PyTorch runner against Transformers' own `generate`."""

import json
import shutil

import pytest
import torch
import transformers

from ferrule import LLM, LoRARequest, SamplingParams, StartupError
from ferrule.model.checkpoint import Checkpoint
from tests.support import (
    EOS,
    SMALL,
    ServerThread,
    edit_json,
    first_choice,
    greedy,
    json_schema,
    random_adapter,
    random_checkpoint,
    record,
    reference,
)

GPT2 = "distilbert/distilgpt2"
SHARED = "The lighthouse keeper wrote in his book every night, whatever the weather, and on the last page he wrote"
PROMPTS = ["Hello", "The capital of France is", f"{SHARED} that", f"{SHARED} about the", "One, two, three, " * 20]
GREEDY = SamplingParams(temperature=0, max_tokens=12)


def assert_like_generate(llm, model, prompts, **options):
    results = llm.generate(prompts, GREEDY, **options)
    for result in results:
        assert result.outputs[0].token_ids == greedy(model, 12, input_ids=result.prompt_token_ids)
    return results


@pytest.mark.parametrize("name", [GPT2, SMALL])
def test_batches_chunks_the_prefix_cache_and_an_adapter(name, tmp_path):
    model = random_adapter(tmp_path, name, spread=0.05, fan_in_fan_out=name == GPT2)
    with LLM(name, runner="torch", max_num_batched_tokens=48, enable_lora=True) as llm:
        with model.disable_adapter():
            plain = assert_like_generate(llm, model, PROMPTS)
        again = llm.generate(PROMPTS, GREEDY)
        adapted = assert_like_generate(llm, model, PROMPTS[2:4], lora_request=LoRARequest("a", 1, tmp_path))
    assert [each.outputs for each in again] == [each.outputs for each in plain] and again[2].num_cached_tokens == 16
    assert [each.outputs for each in adapted] != [each.outputs for each in plain[2:4]]


def test_it_is_picked_for_another_family_and_follows_constraints():
    schema = record(name={"type": "string", "maxLength": 12}, is_a_person={"type": "boolean"})
    with ServerThread(GPT2) as server:
        reply = server.complete(
            prompt="Ada: ", response_format=json_schema(schema), max_tokens=40, logprobs=1, echo=True
        )
        assert json.loads(first_choice(reply)["text"].removeprefix("Ada: ")).keys() == {"name", "is_a_person"}
        assert server.metric("ferrule_forced_tokens_total") > 5
        assert server.http.get("/health_generate").status_code == 200
        assert server.http.get("/server_info").json()["kernel"] == "torch"
        server.wait_until_idle()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (
            "Gemma2",
            {"head_dim": 16, "sliding_window": 9, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
        ),
        ("Phi3", {"pad_token_id": 0}),
        ("GPTNeoX", {}),
        ("Mixtral", {"sliding_window": 21}),
        ("Phimoe", {"sliding_window": 21, "num_local_experts": 4}),  # its window is only in its mask
        ("Llama", {"hidden_act": "gelu"}),
    ],
)
@pytest.mark.full
def test_other_families_with_few_pages(tmp_path, family, options):
    random_checkpoint(tmp_path, family, **options)
    with LLM(tmp_path, runner="torch", kv_cache_memory_bytes=300_000 if family == "GPTNeoX" else 120_000) as llm:
        assert_like_generate(llm, reference(tmp_path, attn_implementation="eager"), [*PROMPTS[:4], "a b c " * 15])


def test_half_precision(tiny_model):
    with LLM(tiny_model, runner="torch", dtype="bfloat16", kv_cache_dtype="float32") as llm:
        (result,) = llm.generate(SHARED, SamplingParams(max_tokens=1, prompt_logprobs=0))
    ids = torch.tensor(result.prompt_token_ids)
    exact = reference(tiny_model)(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    ours = [table[token].logprob for table, token in zip(result.prompt_logprobs[1:], ids[1:].tolist(), strict=True)]
    assert (exact - torch.tensor(ours)).abs().mean() < 0.2


@pytest.mark.parametrize(
    "config",
    [
        transformers.BloomConfig(vocab_size=49152, hidden_size=32, eos_token_id=EOS, initializer_range=0.3),
        transformers.MambaConfig(vocab_size=49152, hidden_size=32, num_hidden_layers=1, eos_token_id=EOS),
    ],
    ids=["alibi", "recurrent"],
)
def test_a_family_that_pages_cannot_hold_is_refused(tmp_path, config):
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    shutil.copy(Checkpoint(SMALL).require("tokenizer.json"), tmp_path)
    with pytest.raises(StartupError, match="cannot be served"):
        LLM(tmp_path)


def test_missing_weights_and_devices_are_named(editable_model):
    with pytest.raises(StartupError, match="--device cuda:9"):
        LLM(editable_model, device="cuda:9")
    edit_json(editable_model / "config.json", num_hidden_layers=4)
    with pytest.raises(StartupError, match=r"model\.layers\.3"):
        LLM(editable_model, runner="torch")


def test_remote_code_runs_only_when_trusted(editable_model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (editable_model / "own.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class OwnConfig(LlamaConfig):\n    model_type = 'own'\n"
        "class OwnForCausalLM(LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    code = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
    edit_json(editable_model / "config.json", model_type="own", architectures=["OwnForCausalLM"], auto_map=code)
    with pytest.raises(StartupError, match="--trust-remote-code"):
        LLM(editable_model)
    assert not (tmp_path / "ran").exists()
    with LLM(editable_model, trust_remote_code=True) as llm:
        assert len(llm.generate("Hello", GREEDY)[0].outputs[0].token_ids) == 12
    assert (tmp_path / "ran").exists()
