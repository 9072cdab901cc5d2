"""BERT, RoBERTa and ModernBERT on the CPU runner, with random weights, against Transformers."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from ferrule import LLM, Refusal, StartupError
from ferrule.core.request import Pooling
from ferrule.core.settings import Settings
from ferrule.runners.loading import load_model
from ferrule.runners.protocol import Chunk
from tests.support import edit_json, tokenizer_file

PADDING = 3
LENGTHS = (1, 2, 15, 16, 17, 40, 96)
TEXTS = [np.random.default_rng(length).integers(4, 1000, length).tolist() for length in LENGTHS]
TEXTS.append([7, PADDING, 8, PADDING, PADDING, 9])  # RoBERTa does not count this token's positions
HEADS = ("Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification")


def random_encoder(folder, name="BertModel", **overrides):
    torch.manual_seed(0)
    shape = {"vocab_size": 1000, "hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 3, "max_position_embeddings": 100, "pad_token_id": PADDING, "layer_norm_eps": 0.01}
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**shape | overrides)).eval().requires_grad_(False)
    for weight_name, weight in model.named_parameters():  # the defaults would hide biases, norms and attention
        weight.normal_(1.0 if "norm.weight" in weight_name.lower() else 0.0, 0.2)
    model.save_pretrained(folder)
    shutil.copyfile(tokenizer_file(), folder / "tokenizer.json")
    return model


def runner_for(folder, **settings):
    return load_model(Settings(model=str(folder), **settings)).runner


def pooled(runner, texts, **pooling):
    pooling = Pooling(**{"task": runner.abilities.pooler.tasks[0]} | pooling)
    return runner.forward([Chunk(tokens, 0, [], [len(tokens) - 1], pooling=pooling) for tokens in texts])


def add_modules(folder, **modules):
    listing = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, config in modules.items():
        listing.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(listing))


@pytest.mark.parametrize(
    "name", [family + head for family in ("Bert", "Roberta", "XLMRoberta") for head in HEADS] + ["BertForPreTraining"]
)
@pytest.mark.full
def test_states_and_logits_are_those_of_transformers(tmp_path, name):
    model, classifies = random_encoder(tmp_path, name, num_labels=3), name.endswith("Classification")
    runner = runner_for(tmp_path, runner="cpu", quantization="none")
    for second in (None, 1):
        results = pooled(runner, TEXTS, task="token_embed", activates=False, second_text=second)
        for tokens, ours in zip(TEXTS, results, strict=True):
            types = (torch.arange(len(tokens)) >= (second or len(tokens))).long()
            theirs = (model if classifies else model.base_model)(torch.tensor([tokens]), token_type_ids=types[None])
            np.testing.assert_allclose(ours, theirs[0][0], atol=1e-4)


MODERN = {"num_hidden_layers": 4, "local_attention": 12, "norm_eps": 0.01, "num_labels": 3, "classifier_bias": True}
MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1)


@pytest.mark.parametrize("head", HEADS)
def test_modernbert_is_that_of_transformers(tmp_path, head):
    model = random_encoder(tmp_path, f"ModernBert{head}", **MODERN)
    runner = runner_for(tmp_path, runner="cpu", quantization="none")
    for tokens, ours in zip(TEXTS, pooled(runner, TEXTS, task="token_embed", activates=False), strict=True):
        theirs = (model if head.endswith("Classification") else model.base_model)(torch.tensor([tokens]))
        np.testing.assert_allclose(ours, theirs[0][0], atol=2e-4)


def test_modernbert_with_the_config_that_it_was_published_with(tmp_path):
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0, "local_rope_theta": 20.0}
    model = random_encoder(tmp_path, "ModernBertModel", **MODERN, **older)
    edit_json(tmp_path / "config.json", layer_types=None, rope_parameters=None, **older)
    (ours,) = pooled(runner_for(tmp_path, runner="cpu", quantization="none"), TEXTS[5:6], task="token_embed")
    np.testing.assert_allclose(ours, model(torch.tensor(TEXTS[5:6]))[0][0], atol=2e-4)


def test_a_modernbert_that_classifies_by_the_mean_is_left_to_torch(tmp_path):
    random_encoder(tmp_path, "ModernBertForSequenceClassification", **MODERN, classifier_pooling="mean")
    assert_left_to_torch(tmp_path, "classifier_pooling")


@pytest.mark.parametrize("runner", ["cpu", "torch"])
def test_each_token_gets_the_probabilities_of_its_classes(tmp_path, runner):
    model = random_encoder(tmp_path, "BertForTokenClassification", num_labels=5)
    prompts = [{"prompt_token_ids": tokens} for tokens in TEXTS]
    with LLM(tmp_path, runner=runner, quantization="none") as llm:
        for tokens, ours in zip(TEXTS, llm.encode(prompts, pooling_task="token_classify"), strict=True):
            np.testing.assert_allclose(ours.outputs.data, model(torch.tensor([tokens]))[0][0].softmax(-1), atol=1e-4)
        with pytest.raises(Refusal, match="this model does token_classify"):
            llm.embed(prompts)


@pytest.mark.full
def test_a_published_tagger_finds_names():
    with LLM("dslim/bert-base-NER", runner="cpu") as llm:
        (result,) = llm.encode("Clara lives in Berlin")
        labels = llm._service.model.runner.abilities.pooler.labels
    assert [labels[index] for index in result.outputs.data.argmax(1)[1:-1]] == ["B-PER", "O", "O", "B-LOC"]


@pytest.mark.parametrize(
    "config",
    [
        {"num_labels": 1, "type_vocab_size": 1},
        {"id2label": {0: "no", 1: "maybe", 2: "yes"}},
        {"problem_type": "multi_label_classification"},
        {"num_labels": 1, "problem_type": "regression"},
    ],
)
@pytest.mark.full
def test_both_runners_classify_alike(tmp_path, config):
    model = random_encoder(tmp_path, "XLMRobertaForSequenceClassification", **config)
    ours, theirs = (runner_for(tmp_path, runner=name, quantization="none") for name in ("cpu", "torch"))
    assert (ours.abilities.pooler, ours.context_length) == (theirs.abilities.pooler, theirs.context_length)
    assert (ours.abilities.pooler.labels, ours.context_length) == (tuple(model.config.id2label.values()), 96)
    np.testing.assert_allclose(pooled(ours, TEXTS, second_text=1), pooled(theirs, TEXTS, second_text=1), atol=1e-4)
    logits = model(torch.tensor(TEXTS[-2:-1])).logits
    activated = logits.softmax(-1) if "id2label" in config else logits.sigmoid()
    expected = logits if config.get("problem_type") == "regression" else activated
    np.testing.assert_allclose(pooled(ours, TEXTS[-2:-1]), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["BertModel", "XLMRobertaForSequenceClassification"])
@pytest.mark.parametrize("quantization", ["int8", "none"])
def test_a_result_has_the_same_bits_in_any_batch(tmp_path, name, quantization):
    random_encoder(tmp_path, name)
    add_modules(tmp_path, Pooling={"pooling_mode": "mean"}, Normalize={})
    one, two = (runner_for(tmp_path, quantization=quantization, threads=threads) for threads in (1, 2))
    alone = np.array([pooled(one, [tokens])[0] for tokens in TEXTS])
    order = np.random.default_rng(0).integers(0, len(TEXTS), 90)  # more than one pass holds
    assert np.array_equal(pooled(two, [TEXTS[index] for index in order]), alone[order])


def test_older_names_of_tensors(tmp_path):
    random_encoder(tmp_path, "BertForPreTraining")
    expected, path = pooled(runner_for(tmp_path, runner="cpu"), TEXTS), tmp_path / "model.safetensors"
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in load_file(path).items()
    }
    save_file(tensors | {"bert.embeddings.position_ids": np.arange(100)[None]}, path)
    assert np.array_equal(pooled(runner_for(tmp_path, runner="cpu"), TEXTS), expected)


def test_replicas_map_the_same_packed_weights(tmp_path):
    random_encoder(tmp_path)
    expected = pooled(runner_for(tmp_path), TEXTS)
    for _ in ("packs", "finds"):
        assert np.array_equal(pooled(runner_for(tmp_path, data_parallel_size=2), TEXTS), expected)


def assert_left_to_torch(folder, named):
    with pytest.raises(StartupError, match=named):
        runner_for(folder, runner="cpu")
    runner = runner_for(folder)
    assert runner.kernel == "torch"
    return runner


@pytest.mark.parametrize("config", [{"hidden_act": "relu"}, {"hidden_act": "gelu_new"}, {"is_decoder": True}])
def test_a_setting_that_is_not_implemented_is_left_to_torch(tmp_path, config):
    random_encoder(tmp_path, **config)
    assert_left_to_torch(tmp_path, *config)


def test_a_tensor_that_nothing_reads_is_left_to_torch(tmp_path):
    random_encoder(tmp_path)
    edit_json(tmp_path / "config.json", num_hidden_layers=1)
    assert_left_to_torch(tmp_path, "encoder.layer.1")


@pytest.mark.parametrize("activation", ["Identity", "Tanh", "ReLU", "Sigmoid", "GELU"])
def test_the_activation_of_a_dense_module(tmp_path, activation):
    model, dense = random_encoder(tmp_path), torch.nn.Linear(72, 5, bias=False).requires_grad_(False)
    add_modules(tmp_path, Dense={"activation_function": f"torch.nn.modules.activation.{activation}"})
    save_file({"linear.weight": dense.weight.numpy()}, tmp_path / "Dense/model.safetensors")
    if activation == "GELU":
        runner = assert_left_to_torch(tmp_path, activation)
    else:
        runner = runner_for(tmp_path, runner="cpu", quantization="none")
    expected = getattr(torch.nn, activation)()(dense(model(torch.tensor(TEXTS[3:4]))[0][:, 0]))
    np.testing.assert_allclose(pooled(runner, TEXTS[3:4]), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("modules", "named"),
    [
        ({"LSTM": {}}, "LSTM"),
        ({"Pooling": {"pooling_mode": "median"}}, "median"),
        ({"Pooling": {}}, "pooling mode"),
        ({"Dense": {}}, "activation_function"),
    ],
)
def test_modules_that_no_runner_has_are_named(tmp_path, modules, named):
    random_encoder(tmp_path)
    add_modules(tmp_path, **modules)
    with pytest.raises(StartupError, match=f"cannot be served.*{named}"):
        runner_for(tmp_path)


def test_the_runner_and_the_longest_text(tmp_path):
    random_encoder(tmp_path, "RobertaModel")
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 40}')
    with pytest.raises(StartupError, match="--runner is generate"):
        LLM(tmp_path, runner="generate")
    with pytest.raises(StartupError, match="allows 96"):
        LLM(tmp_path, max_model_len=97)
    assert runner_for(tmp_path, max_model_len=96, runner="pooling").quantization == "int8"
    with LLM(tmp_path) as llm, pytest.raises(Refusal, match="maximum context length is 40"):
        llm.embed({"prompt_token_ids": [5] * 41})


def test_an_older_tokenizer_gets_the_install_command(tmp_path, monkeypatch):
    random_encoder(tmp_path)
    (tmp_path / "tokenizer.json").rename(tmp_path / "vocab.txt")
    monkeypatch.setattr("ferrule.core.machine.has_torch", lambda: False)
    with pytest.raises(StartupError, match=r"no tokenizer\.json.*pip install"):
        LLM(tmp_path)


def test_embedding_imports_no_torch_and_starts_no_process(tmp_path):
    random_encoder(tmp_path)
    program = f"""
import sys, psutil, ferrule
llm = ferrule.LLM({str(tmp_path)!r})
(result,) = llm.embed({{"prompt_token_ids": [5, 6]}})
print(len(result.outputs.embedding), {{"torch", "transformers"}} & set(sys.modules), psutil.Process().children())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "72 set() []\n"
