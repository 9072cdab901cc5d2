"""Each family's shares, summed over gloo, against the whole model in Transformers. The ranks here are threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ferrule import LLM, StartupError
from ferrule.core.settings import Settings
from ferrule.model.checkpoint import Checkpoint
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


def assert_sums_to(model, folder, size=2):
    checkpoint, settings = Checkpoint(str(folder)), Settings(device="cpu", threads=1, kv_cache_memory_bytes=1 << 20)
    decoder = splittable_decoder(checkpoint, size)

    def run(rank):
        runner = load_rank(checkpoint, settings, Group(Share(rank, size, decoder), "cpu", folder))
        return in_steps(runner, TOKENS, 50), runner.weight_bytes

    with ThreadPoolExecutor(size) as pool:
        results = list(pool.map(run, range(size)))
    expected, whole_bytes = their_logits(model, TOKENS), sum(weight.nbytes for weight in model.parameters())
    for logits, weight_bytes in results:
        assert np.abs(logits - expected).max() < 1e-3
        assert weight_bytes < 1.25 * whole_bytes / size


@pytest.mark.parametrize("name", MODELS)
def test_two_shares_sum_to_the_whole(tmp_path, name):
    family, options = MODELS[name]
    sizes = {"vocab_size": 1003, "intermediate_size": 96}  # PyTorch's experts need rows of whole 16 bytes
    assert_sums_to(random_checkpoint(tmp_path, family, **options | sizes), tmp_path)


def test_four_ranks_share_two_kv_heads(tmp_path):
    assert_sums_to(random_checkpoint(tmp_path, vocab_size=1003, num_attention_heads=12), tmp_path, 4)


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
