"""Each family's shares, summed over gloo, against the whole model in Transformers. The ranks here are threads."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ferrule import LLM, StartupError
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.gpu import split as gpu_split
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.shares import Share, splittable_decoder
from ferrule.runners.torch import split
from ferrule.runners.torch.loading import load_rank
from tests.families import test_experts, test_gemma, test_granite, test_multimodal, test_phi3
from tests.runners.parity import TOKENS, in_steps, their_logits
from tests.support import edit_json, random_checkpoint

MODELS = {
    "biases": ("Llama", {"attention_bias": True, "mlp_bias": True, "dtype": "bfloat16", "shard_size": "200KB"}),
    "one KV head": ("Qwen2", {"num_key_value_heads": 1, "tie_word_embeddings": True}),
    "fused": ("Phi3", test_phi3.PHI),
    "scaled embeddings": ("Gemma3", test_gemma.GEMMA3),
    "granite 4": ("GraniteMoeHybrid", test_granite.HYBRID | test_granite.MULTIPLIERS),
    "stacked and shared experts": test_experts.MODELS["granite, hybrid"],
    "mixtral": test_experts.MODELS["mixtral"],
    "some experts": ("Qwen3Moe", test_experts.MODELS["qwen"][1] | {"moe_intermediate_size": 48}),
}


@pytest.fixture(autouse=True)
def load_in_turn(monkeypatch):
    """Transformers changes globals while it loads."""
    turn, load_share = threading.Lock(), split.load_share

    def load(*arguments, **options):
        with turn:
            return load_share(*arguments, **options)

    monkeypatch.setattr(split, "load_share", load)


def run_ranks(load, folder, size, kernel):
    """Each rank's logits, and the bytes of its weights."""
    checkpoint, meeting = Checkpoint(str(folder)), Path(tempfile.mkdtemp(dir=folder))
    settings = Settings(device="cpu", threads=1, kernel=kernel, tensor_parallel_size=size, max_model_len=128)
    decoder = splittable_decoder(checkpoint, size)

    def run(rank):
        runner = load(checkpoint, settings, Group(Share(rank, size, decoder), "cpu", meeting))
        return in_steps(runner, TOKENS, 50), runner.weight_bytes

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def assert_sums_to(model, folder, size=2, on_torch=True):
    expected, whole_bytes = their_logits(model, TOKENS), sum(weight.nbytes for weight in model.parameters())
    for logits, weight_bytes in run_ranks(load_rank, folder, size, None) if on_torch else ():
        assert np.abs(logits - expected).max() < 1e-3 and weight_bytes < 1.25 * whole_bytes / size
    for logits, weight_bytes in run_ranks(gpu_split.load_rank, folder, size, "torch"):
        assert np.abs(logits - expected).max() < 1e-3 and weight_bytes < whole_bytes


@pytest.mark.parametrize("name", MODELS)
def test_two_shares_sum_to_the_whole(tmp_path, name):
    family, options = MODELS[name]
    sizes = {"vocab_size": 1003, "intermediate_size": 96}  # PyTorch's experts need rows of whole 16 bytes
    assert_sums_to(random_checkpoint(tmp_path, family, **options | sizes), tmp_path)


def test_four_ranks_share_two_kv_heads(tmp_path):
    assert_sums_to(random_checkpoint(tmp_path, vocab_size=1003, num_attention_heads=12), tmp_path, 4)


def test_only_the_gpu_runner_splits_layers_whose_heads_differ(tmp_path):
    assert_sums_to(test_gemma.random_gemma4(tmp_path), tmp_path, on_torch=False)
    with pytest.raises(StartupError, match="cannot split layers whose heads differ"):
        run_ranks(load_rank, tmp_path, 2, None)


def test_the_text_model_of_a_multimodal_checkpoint(tmp_path):
    model = test_multimodal.random_model("gemma 3")
    model.save_pretrained(tmp_path)
    assert_sums_to(model, tmp_path)


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ({}, {"tensor_parallel_size": 3}, "6 attention heads and 2 KV heads; sizes that work: 1, 2.$"),
        ({"intermediate_size": 96}, {"tensor_parallel_size": 4}, "sizes that work: 1, 2, 6.$"),
        ({"intermediate_size": 99}, {}, "feed-forward width of 99; sizes that work: 1.$"),
        ({"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}, {}, "only the CPU runner's families"),
        ({}, {"runner": "cpu"}, "--tensor-parallel-size is 2, but --runner cpu"),
        ({}, {"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_what_cannot_be_split_is_refused(editable_model, config, settings, message):
    edit_json(editable_model / "config.json", **config)
    with pytest.raises(StartupError, match=message):
        LLM(editable_model, **{"tensor_parallel_size": 2} | settings)
