"""The GPU runner's logits against Transformers'. Without a GPU, the twins stand in unless kernels are the subject."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ferrule.core.errors import StartupError
from ferrule.core.request import Embeddings
from ferrule.core.settings import Settings
from ferrule.families.protocol import Unimplemented
from ferrule.families.registry import read_architecture
from ferrule.model.checkpoint import Checkpoint
from ferrule.model.peft import read_adapter
from ferrule.model.tensors import open_tensors
from ferrule.runners.devices import chosen_dtype
from ferrule.runners.gpu import kernels, twins
from ferrule.runners.gpu.device import Device
from ferrule.runners.gpu.graphs import BUCKETS, Graphs
from ferrule.runners.gpu.plan import plan_step
from ferrule.runners.gpu.program import Program
from ferrule.runners.gpu.recorder import GpuRecorder
from ferrule.runners.gpu.runner import GpuRunner
from ferrule.runners.gpu.weights import Weights
from ferrule.runners.protocol import Chunk, StepFailed
from tests.families.test_experts import random_model as random_experts
from tests.families.test_gemma import GEMMA3, SMALL_GEMMA4, random_gemma4
from tests.runners.gpu.kernel_cases import DEVICE
from tests.runners.parity import TOKENS, chunk_of, in_steps, logits_of, their_logits
from tests.support import random_adapter, random_checkpoint

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
PHI = {"pad_token_id": 0, "original_max_position_embeddings": 64, "partial_rotary_factor": 0.5}
YARN = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.3}
FAMILIES = {
    "qwen2": lambda folder: random_checkpoint(folder, "Qwen2", "bfloat16", vocab_size=1003, tie_word_embeddings=True),
    "phi3": lambda folder: random_checkpoint(folder, "Phi3", vocab_size=1003, rope_parameters=LONGROPE, **PHI),
    "ministral3": lambda folder: random_checkpoint(
        folder, "Ministral3", vocab_size=1003, head_dim=12, rope_parameters=YARN
    ),
    "gemma3": lambda folder: random_checkpoint(folder, "Gemma3", **GEMMA3),
    "gemma4": lambda folder: random_gemma4(folder, **SMALL_GEMMA4),
    "granite experts": lambda folder: random_experts(folder, "granite, shared"),
    "qwen experts": lambda folder: random_experts(folder, "qwen, sparse"),
}


def open_runner(folder, kernel="triton" if DEVICE == "cuda" else "torch", dtype="float32", **settings):
    checkpoint = Checkpoint(str(folder))
    settings = Settings(kernel=kernel, dtype=dtype, kv_cache_memory_bytes=1 << 20, **settings)
    return GpuRunner(read_architecture(checkpoint.config), checkpoint.config, open_tensors(checkpoint), settings)


def assert_near(found, expected):
    assert np.abs(found - expected).max() < 1e-3


def assert_near_in_16_bits(found, expected):
    """By the median row, since rounding can send a token to another expert."""
    assert np.isfinite(found).all() and np.median((found - expected).std(1)) < 0.1 * expected.std()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, random_checkpoint(folder, vocab_size=1003)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_whole_in_chunks_and_from_a_prefix_beside_others(tmp_path, family):
    expected, runner = their_logits(FAMILIES[family](tmp_path), TOKENS), open_runner(tmp_path)
    assert_near_in_16_bits(in_steps(open_runner(tmp_path, dtype="bfloat16"), TOKENS, 37), expected)
    assert_near(in_steps(runner, TOKENS, len(TOKENS)), expected)
    assert_near(in_steps(runner, TOKENS, 37), expected)
    resumed = replace(chunk_of(runner, TOKENS, 32, 90, [0, 1, 13, 12, 11, 10]), wanted=range(40, 90))
    others = Chunk(TOKENS[:50:-1], 0, [6, 7, 8], []), Chunk(TOKENS[7:12], 0, [9], [4])
    assert_near(logits_of(runner, others[0], resumed, others[1])[:-1], expected[40:])


@pytest.mark.full
def test_experts_match_through_the_kernels(tmp_path):
    model = random_checkpoint(tmp_path, "Mixtral", vocab_size=1003, num_hidden_layers=1, num_local_experts=3)
    assert_near(in_steps(open_runner(tmp_path, "triton"), TOKENS[:13], 7), their_logits(model, TOKENS[:13]))


@pytest.mark.parametrize(("dtype", "compare"), [("float32", assert_near), ("bfloat16", assert_near_in_16_bits)])
def test_adapters_and_vectors_touch_only_their_own_rows(llama, tmp_path, dtype, compare):
    (folder, model), runner = llama, open_runner(llama[0], dtype=dtype)
    tuned = random_adapter(tmp_path, folder)
    adapter = read_adapter("a", str(tmp_path), runner.abilities.adapters, [str(folder)], 64)
    vectors = Embeddings(np.array([3, 4]), model.get_input_embeddings().weight[TOKENS[3:5]].detach().numpy())
    hidden_tokens = [*TOKENS[:3], 0, 0, *TOKENS[5:9]]
    chunks = Chunk(TOKENS[:9], 0, [0], range(9), adapter), Chunk(hidden_tokens, 0, [1], range(9), embeddings=vectors)
    compare(logits_of(runner, *chunks), np.concatenate([their_logits(each, TOKENS[:9]) for each in (tuned, model)]))
    del adapter, chunks
    assert not runner._program._adapters


def test_steps_with_adapters_are_replayed_while_their_ranks_fit_the_pool(llama, tmp_path, monkeypatch):
    (folder, model), runner = llama, open_runner(llama[0], enable_lora=True, max_lora_rank=8)
    kinds = {"a": {"r": 6}, "b": {"r": 2, "target_modules": ["v_proj", "down_proj"]}}
    kinds["c"] = {"r": 5, "target_modules": ["k_proj", "up_proj"], "rank_pattern": {"k_proj": 1}}
    expected, adapters = {"-": their_logits(model, TOKENS[:5])}, {"-": None}
    for seed, (name, options) in enumerate(kinds.items()):
        expected[name] = their_logits(random_adapter(tmp_path / name, folder, seed, **options), TOKENS[:5])
        adapters[name] = read_adapter(name, str(tmp_path / name), runner.abilities.adapters, [str(folder)], 8)
    replays, replay = [], Graphs.replay
    monkeypatch.setattr(Graphs, "replay", lambda *arguments: replays.append(names) or replay(*arguments))
    for names in ("a", "b-a", "-b", "cb", "ac", "-", "a-a"):
        chunks = [Chunk(TOKENS[:5], 0, [page], range(5), adapters[name]) for page, name in enumerate(names)]
        assert_near(logits_of(runner, *chunks), np.concatenate([expected[name] for name in names]))
    assert replays == ["a", "b-a", "-b", "cb", "-", "a-a"]


class Launches:
    """Stands in for the kernels, and notes where their tensors are."""

    def __init__(self):
        self.places = set()

    def __getattr__(self, name):
        return lambda *arguments, **_: self.places.update(
            each.device.type for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_graph_captures_neither_asks_the_host_nor_reads_its_memory(tmp_path, monkeypatch, family):
    """The meta device has no values, so whatever would wait for a GPU raises there."""
    FAMILIES[family](tmp_path)
    checkpoint, device = Checkpoint(str(tmp_path)), Device(torch.device("meta"), Launches())
    monkeypatch.setattr(Weights, "read", lambda weights, name, out: weights.inventory.take(name, tuple(out.shape)))
    monkeypatch.setattr(GpuRecorder, "scalar", lambda ops, name: ops._weights.floats(name, 1).numel())
    weights = Weights(open_tensors(checkpoint), device.place, torch.bfloat16)
    program = Program(read_architecture(checkpoint.config), weights, device, torch.bfloat16, 512)
    program.reserve_pages(1)
    program.pool_adapters(8)
    program.capture([4])

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            device.kernels.operation(arguments, options)
            return operation(*arguments, **options or {})

    with Watch():
        assert [replay().dtype for replay in program.graphs._replays.values()] == [torch.bfloat16] * 2
    assert device.kernels.places == {"meta"}


def test_a_plan_is_plain_data_and_small_ones_share_a_shape():
    decoding = [Chunk([5], 40, [3, 1, 2], [40]), Chunk([6, 7, 8, 9], 14, [4, 5], [15, 17])]
    plan = pickle.loads(pickle.dumps(plan_step(decoding, BUCKETS)))
    assert plan.shape == plan_step([Chunk(TOKENS[:8], 0, [0], [])], BUCKETS).shape
    assert plan.wanted.tolist() == [0, 2, 4]
    assert plan.numbers[16:24].tolist() == [40, 78, 79, 80, 81, -1, -1, -1]  # the KV slots


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pages_move_between_runners(llama, dtype):
    first, second = (open_runner(llama[0], dtype=dtype) for _ in range(2))
    expected = in_steps(first, TOKENS[:20], 16)
    content = first.read_page(0)
    assert len(content) == first.page_bytes
    second.write_page(5, memoryview(content))
    assert_near(logits_of(second, chunk_of(second, TOKENS[:20], 16, 20, [5, 2])), expected[16:])


def test_a_step_that_runs_out_of_memory_is_halved_until_it_fits_or_fails(llama, monkeypatch):
    runner, run, most_rows = open_runner(llama[0]), Program.run, 8

    def cramped(program, plan):
        states = run(program, plan)
        if plan.shape.rows > most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return states

    monkeypatch.setattr(Program, "run", cramped)
    chunks = Chunk(TOKENS[:21], 0, [0, 1], range(21)), Chunk(TOKENS[16:19], 16, [0, 2], [18])
    assert_near(logits_of(runner, *chunks), their_logits(llama[1], TOKENS[:21])[[*range(21), 18]])
    most_rows = 0
    with pytest.raises(StepFailed, match="ran out of memory"):
        runner.forward(chunks)


def test_the_check_at_launch_names_a_kernel_that_is_wrong_or_does_not_compile(llama, monkeypatch):
    monkeypatch.setattr(kernels, "rotate", lambda heads, angles, head_dim: None)
    with pytest.raises(Unimplemented, match="kernel rotate differs from plain PyTorch"):
        open_runner(llama[0], "triton")

    monkeypatch.undo()

    def wrong_if_split(out, queries, cache, tiles, *rest):
        out.zero_() if tiles.room.parts else twins.attend(out, queries, cache, tiles, *rest)

    monkeypatch.setattr(kernels, "attend", wrong_if_split)
    with pytest.raises(Unimplemented, match="kernel attend differs"):
        open_runner(llama[0], "triton")

    def broken(*arguments):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(kernels, "rms_norm", broken)
    with pytest.raises(Unimplemented, match=r"kernel rms_norm did not compile.*C compiler"):
        open_runner(llama[0], "triton")


def test_failed_graphs_are_done_without_unless_the_device_is_lost(llama, monkeypatch, caplog):
    replay = Graphs.replay
    monkeypatch.setattr(Graphs, "replay", lambda *arguments: replay(*arguments) * 2)
    assert_near(in_steps(open_runner(llama[0]), TOKENS[:9], 4), their_logits(llama[1], TOKENS[:9]))
    assert "CUDA graphs failed at launch (the graph of 1 rows differs" in caplog.text

    def lost(*_):
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(Device, "wait", lost)
    with pytest.raises(StartupError, match=r"failed in a CUDA graph .*illegal memory access.*--runner torch"):
        open_runner(llama[0])
    monkeypatch.setattr(kernels, "rms_norm", lambda *_: monkeypatch.setattr(torch.Tensor, "isfinite", lost))
    with pytest.raises(StartupError, match="failed in the kernel rms_norm") as caught:
        open_runner(llama[0], "triton")
    assert not isinstance(caught.value, Unimplemented)


@pytest.mark.parametrize(
    ("capability", "family", "stored", "chosen"),
    [
        ((9, 0), "llama", "bfloat16", "bfloat16"),
        ((8, 0), "llama", "float16", "float16"),
        ((8, 0), "llama", "float32", "bfloat16"),
        ((8, 0), "gemma3_text", "float16", "bfloat16"),
        ((7, 5), "llama", "bfloat16", "float16"),
        ((7, 5), "gemma3", "bfloat16", "float32"),
    ],
)
def test_the_default_type_has_tensor_cores_and_does_not_overflow(monkeypatch, capability, family, stored, chosen):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    place, config = torch.device("cuda"), {"model_type": family}
    assert chosen_dtype(Settings(), place, config, stored) == chosen
    assert chosen_dtype(Settings(dtype="float32"), place, config, stored) == "float32"
