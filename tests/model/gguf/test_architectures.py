"""Files from llama.cpp's converter give the logits that Transformers gave for the original checkpoints."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType

from ferrule import LLM, LoRARequest, SamplingParams
from ferrule.core.errors import StartupError
from ferrule.core.settings import Settings
from ferrule.model.gguf.architectures import llama, readers
from ferrule.model.gguf.contents import Contents
from ferrule.model.opening import open_checkpoint
from ferrule.model.reference import reference_model
from ferrule.model.tensors import open_tensors
from tests.model.gguf.files import CONVERTED, assert_as_converted, edited, floats, logits_of, read
from tests.runners.parity import their_logits
from tests.support import EMBEDDER, random_adapter

NAMES = sorted(path.stem for path in CONVERTED.glob("*.gguf"))


@pytest.mark.parametrize("name", NAMES)
def test_a_converted_file_gives_the_original_logits(name):
    assert_as_converted(CONVERTED / f"{name}.gguf", name)


def test_every_architecture_has_a_converted_file():
    assert {read(path)[0]["general.architecture"] for path in CONVERTED.rglob("*.gguf")} == set(readers())


def encoded(path, source, **options):
    expected = np.load(CONVERTED / f"encoders/{source}.npz")
    with LLM(str(path), threads=1) as llm:
        [output] = llm.encode({"prompt_token_ids": expected["tokens"].tolist()}, use_activation=False, **options)
    return output.outputs.data, expected["logits"]


def test_an_embedder_pools_as_its_header_says(tmp_path):
    ours, states = encoded(edited(tmp_path / "a.gguf", {"bert.pooling_type": 1}, source="encoders/bert"), "bert")
    assert np.abs(ours - states.mean(0)).max() < 1e-3


@pytest.mark.full
def test_an_embedder_takes_what_its_file_lacks_from_the_original_model(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as models

    original, expected = tmp_path / "original", np.load(CONVERTED / "encoders/bert.npz")
    width = expected["logits"].shape[1]
    modules = [models.Transformer(EMBEDDER, max_seq_length=48), models.Pooling(width), models.Dense(width, 5)]
    SentenceTransformer(modules=modules).save(str(original))
    open_checkpoint(str(CONVERTED / "encoders/bert.gguf")).embedded_tokenizer().save(str(original / "tokenizer.json"))
    (original / "tokenizer_config.json").write_text('{"model_max_length": 48}')
    with LLM(str(CONVERTED / "encoders/bert.gguf"), tokenizer=str(original)) as llm:
        [output] = llm.embed({"prompt_token_ids": expected["tokens"].tolist()})
    dense = modules[2].linear
    theirs = np.tanh(dense.weight.detach().numpy() @ expected["logits"].mean(0) + dense.bias.detach().numpy())
    assert np.abs(output.outputs.embedding - theirs).max() < 1e-3


def test_a_llama_file_keeps_a_window_that_it_states(tmp_path):
    tokens = np.load(CONVERTED / "mistral.npz")["tokens"].tolist()
    whole = logits_of(CONVERTED / "mistral.gguf", tokens)
    sliding = logits_of(edited(tmp_path / "a.gguf", {"llama.attention.sliding_window": 5}, source="mistral"), tokens)
    assert np.array_equal(whole[:5], sliding[:5]) and not np.allclose(whole[5], sliding[5])


@pytest.mark.parametrize(("theta", "window"), [(1e4, 4096), (1e6, 0)])
def test_only_the_first_mistral_gets_its_window_back(theta, window):
    config = {"intermediate_size": 14336, "max_position_embeddings": 32768, "num_hidden_layers": 32}
    contents = Contents([CONVERTED / "mistral.gguf"], lambda path: path.open("rb"))
    assert llama._window(contents, config | {"rope_parameters": {"rope_theta": theta}}) == window


def test_suppressed_tokens_are_read_from_the_header(tmp_path):
    checkpoint = open_checkpoint(str(edited(tmp_path / "a.gguf", {"tokenizer.ggml.suppress_tokens": [4, 7]})))
    assert checkpoint.optional_json("generation_config.json") == {"suppress_tokens": [4, 7]}


def test_a_classifier_gives_the_original_logits():
    ours, theirs = encoded(CONVERTED / "encoders/xlm_roberta.gguf", "xlm_roberta", pooling_task="classify")
    assert np.abs(ours - theirs).max() < 1e-3


def test_a_classifier_whose_pooler_was_dropped_is_refused(tmp_path):
    path = edited(tmp_path / "a.gguf", tensors={"cls.weight": None, "cls.bias": None}, source="encoders/xlm_roberta")
    with pytest.raises(StartupError, match="lacks the pooler"):
        open_checkpoint(str(path))


def test_qwen3_5_as_older_files_have_it_and_with_a_draft_layer(tmp_path):
    stored, tensors = read(CONVERTED / "qwen3_5.gguf")[1], {"blk.2.nextn.enorm.weight": floats(32)}
    for fused, first, second, cut in [
        ("attn_qkv_gate", "attn_qkv", "attn_gate", 96),
        ("ssm_beta_alpha", "ssm_beta", "ssm_alpha", 4),
    ]:
        rows, kind = stored[f"blk.0.{fused}.weight"]
        parts = {fused: None, first: (rows[:cut], kind), second: (rows[cut:], kind)}
        tensors |= {f"blk.0.{name}.weight": part for name, part in parts.items()}
    values = {"qwen35.block_count": 3, "qwen35.nextn_predict_layers": 1}
    assert_as_converted(edited(tmp_path / "a.gguf", values, tensors, "qwen3_5"), "qwen3_5")


@pytest.mark.full
def test_an_adapter_changes_a_gguf_file_as_it_does_the_original(tmp_path):
    path, tokens = str(CONVERTED / "llama.gguf"), np.load(CONVERTED / "llama.npz")["tokens"].tolist()
    reference_model(open_checkpoint(path), Settings(), "generate").save_pretrained(tmp_path / "llama")
    adapted = random_adapter(tmp_path / "adapter", tmp_path / "llama", target_modules="all-linear")
    with LLM(path, enable_lora=True, kv_cache_dtype="float32", threads=1) as llm:
        request = LoRARequest("a", 1, str(tmp_path / "adapter"))
        params = SamplingParams(max_tokens=1, logprobs=16)
        [output] = llm.generate({"prompt_token_ids": tokens}, params, lora_request=request)
    ours, logits = output.outputs[0].logprobs[0], their_logits(adapted, tokens)[-1]
    assert [ours[token].logprob for token in range(16)] == pytest.approx(logits - np.logaddexp.reduce(logits), abs=1e-3)


def test_quantized_rows_are_unpermuted_as_they_are_stored(tmp_path):
    queries = read(CONVERTED / "llama.gguf")[1]["blk.0.attn_q.weight"][0].astype(np.float32)
    blocks = gguf.quantize(queries, GGMLQuantizationType.Q4_0)
    path = edited(tmp_path / "a.gguf", tensors={"blk.0.attn_q.weight": (blocks, GGMLQuantizationType.Q4_0)})
    tensor = open_tensors(open_checkpoint(str(path))).tensors["model.layers.0.self_attn.q_proj.weight"]
    expected = blocks.reshape(4, 6, 2, -1).swapaxes(1, 2).reshape(48, -1)
    assert (tensor.dtype, tensor.shape) == ("q4_0", (48, 32))
    assert np.array_equal(tensor.rows(5, 31), expected[5:31])
    assert np.array_equal(tensor.float_rows(5, 31), gguf.dequantize(expected[5:31], GGMLQuantizationType.Q4_0))


@pytest.mark.parametrize(
    ("values", "tensors", "message"),
    [
        ({"general.architecture": "mamba"}, {}, "architecture 'mamba', which is not read from GGUF.*llama"),
        ({"general.type": "adapter"}, {}, "a LoRA adapter"),
        ({"llama.pooling_type": 3}, {}, "makes embeddings"),
        ({"llama.attention.causal": False}, {}, "sets llama.attention.causal to False"),
        ({"llama.rope.scaling.type": "dynamic"}, {}, "sets llama.rope.scaling.type to 'dynamic'"),
        ({}, {"blk.1.attn_sinks.weight": floats(4)}, "holds blk.1.attn_sinks.weight, which is not implemented"),
    ],
)
def test_what_is_not_implemented_is_named(tmp_path, values, tensors, message):
    with pytest.raises(StartupError, match=message):
        open_checkpoint(str(edited(tmp_path / "a.gguf", values, tensors)))
