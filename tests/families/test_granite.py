"""Granite on the CPU runner, against Transformers."""

import json

import pytest
import transformers

from ferrule import LLM, StartupError, _native
from tests.runners.parity import PROSE, assert_exact, our_logits, their_logits
from tests.support import ServerThread, edit_json, first_choice, mean_kl, random_adapter, random_checkpoint, reference

GRANITE = "ibm-granite/granite-4.0-350m"
MULTIPLIERS = {"attention_multiplier": 0.1, "embedding_multiplier": 3, "residual_multiplier": 0.3, "logits_scaling": 4}
HYBRID = {"layer_types": ["attention"] * 3, "num_local_experts": 0, "shared_intermediate_size": 84, "mamba_n_heads": 4}
ROPE = {"position_embedding_type": "rope"}

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "A city's weather.", "parameters": CITY}}]
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]


def random_hybrid(folder, **options):
    return random_checkpoint(folder, "GraniteMoeHybrid", vocab_size=1003, **HYBRID | MULTIPLIERS | options)


@pytest.mark.parametrize("kernel", _native.kernels())
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Granite", {}),
        ("Granite", MULTIPLIERS | {"attention_bias": True, "mlp_bias": True}),
        ("GraniteMoeHybrid", HYBRID | MULTIPLIERS | ROPE | {"dtype": "bfloat16", "tie_word_embeddings": True}),
        ("GraniteMoeHybrid", HYBRID | MULTIPLIERS | {"position_embedding_type": "nope", "attention_bias": True}),
    ],
)
def test_it_matches_in_float32(tmp_path, kernel, family, options):
    assert_exact(tmp_path, random_checkpoint(tmp_path, family, vocab_size=1003, **options), kernel=kernel)


def test_an_adapter_matches_peft_in_float32(tmp_path):
    random_hybrid(tmp_path / "base", **ROPE)
    modules = ["q_proj", "k_proj", "v_proj", "o_proj", "input_linear", "output_linear"]
    model = random_adapter(tmp_path / "adapter", tmp_path / "base", target_modules=modules)
    assert_exact(tmp_path / "base", model, adapter=tmp_path / "adapter")


@pytest.mark.parametrize(
    "change",
    [
        {"position_embedding_type": "alibi"},
        {"layer_types": ["sliding_attention"] * 3},
        {"logits_scaling": 0},
    ],
)
def test_what_the_cpu_runner_lacks_is_refused_by_name(tmp_path, change):
    random_hybrid(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(StartupError, match=next(iter(change))):
        LLM(tmp_path, runner="cpu")


@pytest.fixture(scope="module")
def granite():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ferrule.core.machine.has_torch", lambda: False)
        server = ServerThread(GRANITE, weight_cache=False)
    with server:
        yield server


def test_trained_weights_stay_close_to_float32_on_prose():
    tokens = transformers.AutoTokenizer.from_pretrained(GRANITE).encode(PROSE)
    exact = their_logits(reference(GRANITE), tokens)
    divergence = mean_kl(exact, our_logits(GRANITE, tokens, weight_cache=False))
    difference = abs(exact - our_logits(GRANITE, tokens, quantization="none", kv_cache_dtype="float32")).max()
    print(f"over {len(tokens)} tokens: mean KL {divergence:.5f}; unquantized logits within {difference:.5f}")
    assert divergence <= 0.004
    assert difference < 1e-3


def test_it_calls_a_tool_and_reads_the_result_in_its_own_template(granite):
    choice = first_choice(granite.chat(messages=QUESTION, tools=TOOLS, max_tokens=60))
    (call,) = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", "weather")
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}

    history = [*QUESTION, choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": "17 degrees"}]
    response = granite.chat(messages=history, tools=TOOLS, max_tokens=40, return_token_ids=True)
    assert "17" in first_choice(response)["message"]["content"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    expected = tokenizer.apply_chat_template(history, TOOLS, add_generation_prompt=True)["input_ids"]
    assert response.json()["prompt_token_ids"] == expected
