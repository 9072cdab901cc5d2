"""The GPU runner behind the engine and the server."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from ferrule import LLM, SamplingParams, StartupError
from ferrule.cluster.supervisor import _own_gpus
from ferrule.core.settings import Settings
from ferrule.extraction.models.encoders import Encoders
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners import devices
from ferrule.runners.gpu import kernels
from ferrule.runners.gpu.graphs import Graphs
from ferrule.runners.gpu.program import Program
from ferrule.runners.gpu.rows import Row
from ferrule.runners.sizing import GPU_SHARERS
from ferrule.runners.survey import survey
from tests.families.test_gemma import GEMMA3
from tests.families.test_images import TALL, WIDE, assert_like_transformers, gemma, save, smolvlm
from tests.runners.parity import their_logits
from tests.support import (
    CROSS_ENCODER,
    EMBEDDER,
    ServerThread,
    edit_json,
    first_choice,
    greedy,
    random_checkpoint,
    record,
    reference,
    refusal,
    tokenizer_file,
)

EXACT = {"dtype": "float32", "max_model_len": 256, "kv_cache_memory_bytes": 1 << 21}
TWINS = {"runner": "gpu", "kernel": "torch"} | EXACT
# Steering must reject a repeated item, and draw again.
TAGS = {"type": "array", "items": {"enum": ["red", "blue", "green"]}, "uniqueItems": True, "minItems": 3}
SCHEMA = record(first_name={"type": "string", "maxLength": 12}, tags=TAGS, is_member={"type": "boolean"})
PROMPT = 'the cat sat, the cat sat, the cat {"first_name": "cat", "tags": ["red", "blue", "green"], "is_member": true}'


@pytest.fixture(scope="module")
def on_twins(tiny_model):
    with LLM(tiny_model, **TWINS) as llm:
        yield llm


@pytest.fixture(scope="module")
def on_cpu(tiny_model):
    with LLM(tiny_model, runner="cpu", **EXACT) as llm:
        yield llm


def watch(monkeypatch, owner, name):
    """The arguments of each call, from now on."""
    calls, own = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or own(*arguments))
    return calls


@pytest.mark.full
def test_the_server_gives_transformers_greedy_tokens_through_kernels_and_padded_buckets(tmp_path, monkeypatch):
    model, prompts = random_checkpoint(tmp_path, num_hidden_layers=2), [list(range(100, 118)), [7, 8, 9], [500]]
    with ServerThread(tmp_path, runner="gpu", **EXACT) as server:
        assert server.http.get("/server_info").json()["kernel"] == "triton"
        replays = watch(monkeypatch, Graphs, "replay")
        choices = server.complete(prompt=prompts, max_tokens=4, return_token_ids=True).json()["choices"]
        assert [each["token_ids"] for each in choices] == [greedy(model, 4, input_ids=prompt) for prompt in prompts]
        assert first_choice(server.complete(guided_choice=["harbour light"]))["text"] == "harbour light"
        assert len(replays) >= 4
        assert any(-1 in plan.numbers[: 3 * plan.shape.rows] for _, plan in replays)  # a slot of padding


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0, "prompt_logprobs": 2, "logprobs": 3},
        {"temperature": 0.8, "top_k": 30, "top_p": 0.9, "n": 2, "min_tokens": 5, "bad_words": [" cat"]},
        {"temperature": 1, "repetition_penalty": 1.4, "frequency_penalty": 0.5, "logit_bias": {2644: 12}},
        {"temperature": 0, "structured_outputs": {"json": SCHEMA}, "logprobs": 1, "max_tokens": 70},
        {"temperature": 1, "top_k": 5, "presence_penalty": 1, "structured_outputs": {"json": SCHEMA}, "max_tokens": 70},
    ],
    ids=["scores", "sampled", "penalties", "constrained", "constrained and sampled"],
)
def test_seeded_answers_are_those_of_the_cpu_runner(on_twins, on_cpu, monkeypatch, fields):
    monkeypatch.setattr("ferrule.engine.pacing.Pacer.draft_pays", lambda *_: True)
    params = SamplingParams(**{"max_tokens": 12, "seed": 3} | fields)
    for ours, theirs in zip(*(llm.generate([PROMPT, "Hello"], params) for llm in (on_twins, on_cpu)), strict=True):
        assert [each.token_ids for each in ours.outputs] == [each.token_ids for each in theirs.outputs]
        if "structured_outputs" in fields:
            assert sorted(json.loads(ours.outputs[0].text)["tags"]) == ["blue", "green", "red"]
        scores = [[*(each.prompt_logprobs or ())[1:], *(each.outputs[0].logprobs or ())] for each in (ours, theirs)]
        assert [list(each) for each in scores[0]] == [list(each) for each in scores[1]]
        numbers = [[entry.logprob for each in own for entry in each.values()] for own in scores]
        np.testing.assert_allclose(*numbers, atol=1e-3)


def test_guesses_penalties_and_scores_need_no_further_trip_to_the_device(on_twins, monkeypatch):
    monkeypatch.setattr("ferrule.engine.pacing.Pacer.draft_pays", lambda *_: True)
    trips, steps = watch(monkeypatch, Row, "_ask"), watch(monkeypatch, Program, "run")
    fields = {"temperature": 0.5, "top_k": 9, "logprobs": 2, "frequency_penalty": 0.1, "logit_bias": {2644: 50}}
    (result,) = on_twins.generate(" cat cat cat", SamplingParams(max_tokens=20, seed=0, **fields))
    assert result.outputs[0].text == " cat" * 20
    assert len(steps) < 10
    assert not trips


def test_masks_are_computed_after_the_step_is_launched(on_twins, monkeypatch):
    from ferrule.constraints.backends.guidance import GuidanceMatcher

    params = SamplingParams(temperature=0, max_tokens=40, structured_outputs={"regex": "[a-z]{40,50}!"})
    on_twins.generate("Hello", params)  # compiles it
    events = []
    for owner, name in (GuidanceMatcher, "mask"), (Program, "run"), (Program, "logits"):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *values, own=own, name=name: events.append(name) or own(*values))
    on_twins.generate("Hello", params)
    assert " ".join(events).count("run mask") == events.count("run") > 3
    assert "logits mask run" not in " ".join(events)


@pytest.mark.parametrize("runner", ["gpu", "torch"])
def test_running_out_of_memory_fails_the_step_and_leaves_no_page_half_written(tiny_model, monkeypatch, runner):
    monkeypatch.setattr("ferrule.runners.devices.peak_bytes", measure_as_on_a_gpu)
    prompt = list(range(100, 140))
    with ServerThread(tiny_model, **TWINS if runner == "gpu" else EXACT | {"runner": runner}) as server:
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "nan_to_num", out_of_memory)  # both call it to store their keys
            assert "out of memory" in refusal(server.complete(prompt=prompt), 503)["message"]
        choice = first_choice(server.complete(prompt=prompt, max_tokens=3, return_token_ids=True))
        assert choice["token_ids"] == greedy(reference(tiny_model), 3, input_ids=prompt)
        server.wait_until_idle()


@pytest.mark.parametrize(("runner", "measured_steps"), [(TWINS, 2), ({"runner": "torch"}, 1)], ids=["gpu", "torch"])
def test_the_cache_gets_what_the_share_leaves_after_the_measured_steps(tiny_model, monkeypatch, runner, measured_steps):
    """On a made-up GPU of 2 GiB that two replicas share, where a step takes 100 MiB."""
    fit = devices.fit_cache_on
    monkeypatch.setattr(devices, "fit_cache_on", lambda _, *rest: fit(torch.device("cuda"), *rest))
    monkeypatch.setattr(devices, "peak_bytes", lambda *_: 100 << 20)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 << 30, 2 << 30))
    monkeypatch.setenv(GPU_SHARERS, "2")
    limits = {"gpu_memory_utilization": 0.75, "kv_cache_memory_bytes": None, "max_num_seqs": 2048}
    with LLM(tiny_model, **runner | limits) as llm:
        own = llm._service.model.runner
        assert own.page_count == (((768 - 512 - 100 * measured_steps) << 20) - own.weight_bytes) // own.page_bytes


def test_it_has_its_own_defaults_and_stated_values_stand(on_twins, on_cpu, tiny_model):
    def limits(service):
        settings = service.settings
        return service.engine.scheduler.max_running, settings.max_num_batched_tokens, settings.prefix_cache_bytes

    runner = on_twins._service.model.runner
    assert limits(on_twins._service) == (256, 2048, runner.page_count * runner.page_bytes)
    assert limits(on_cpu._service) == (64, 384, 2 << 30)
    with LLM(tiny_model, max_num_seqs=64, prefix_cache_bytes=2 << 30, **TWINS) as llm:
        assert limits(llm._service) == (64, 2048, 2 << 30)


def test_check_model_knows_the_gpu_runner(tiny_model):
    found = survey(Settings(model=str(tiny_model), runner="gpu", dtype="float16"))
    assert (found.runner, found.cache_bytes, found.missing) == ("gpu", 512 * 3 * 2 * 2 * 12 * 2, [])


def test_replicas_learn_how_many_share_their_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    found = [tuple(_own_gpus(rank, Settings(data_parallel_size=3)).values()) for rank in range(3)]
    assert found == [("4", "2"), ("6", "1"), ("4", "2")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    split = Settings(data_parallel_size=2, tensor_parallel_size=2)
    assert [tuple(_own_gpus(rank, split).values()) for rank in range(2)] == [("4,5", "1"), ("6,7", "1")]


def test_replicas_share_the_gpu_where_it_has_no_file_of_its_own(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("ferrule.cluster.supervisor.Path.glob", lambda *_: [])
    assert _own_gpus(1, Settings(data_parallel_size=3)) == {"FERRULE_GPU_SHARERS": "3"}


def test_the_fallback_keeps_clear_of_cudnn_attention_on_a_gpu(tiny_model, monkeypatch):
    from ferrule.runners.torch import loading

    monkeypatch.setattr(loading, "choose_device", torch.device)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):  # it restores the flags afterwards
        for device, is_enabled in (("cpu", True), ("cuda", False)):
            loading.placement(Checkpoint(str(tiny_model)), Settings(device=device, dtype="float16"))
            assert torch.backends.cuda.cudnn_sdp_enabled() == is_enabled


def measure_as_on_a_gpu(place, work):
    work()
    return 0


def out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory.")


def test_a_failed_check_falls_back_to_transformers_and_says_why(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr("ferrule.runners.loading._has_gpu", lambda: True)
    monkeypatch.setattr(kernels, "rms_norm", lambda out, *_: out.zero_())
    with caplog.at_level(logging.WARNING, "ferrule"), LLM(tiny_model, **EXACT) as llm:
        (result,) = llm.generate({"prompt_token_ids": [5, 6]}, SamplingParams(temperature=0, max_tokens=3))
    assert list(result.outputs[0].token_ids) == greedy(reference(tiny_model), 3, input_ids=[5, 6])
    assert "kernel rms_norm differs" in caplog.text and "the PyTorch runner serves" in caplog.text


def test_what_it_lacks_falls_back_and_says_why(editable_model, caplog):
    edit_json(editable_model / "config.json", hidden_act="gelu")
    with caplog.at_level(logging.WARNING, "ferrule"), LLM(editable_model, runner="gpu", **EXACT):
        assert "hidden_act" in caplog.text
    with pytest.raises(StartupError, match="int8"):
        LLM(editable_model, runner="gpu", quantization="int8")


@pytest.mark.parametrize(
    ("family", "options", "ranks"),
    [
        ("Gemma3", GEMMA3 | {"vocab_size": 49152}, 1),
        ("Mistral", {"sliding_window": 19}, 1),
        pytest.param("Gemma3", GEMMA3 | {"vocab_size": 49152}, 2, marks=pytest.mark.full),
    ],
)
def test_a_text_outgrows_the_pages_of_its_sliding_layers(tmp_path, family, options, ranks):
    model, prompt = random_checkpoint(tmp_path, family, **options), list(range(100, 400))
    sizes = {"max_model_len": 320, "kv_cache_memory_bytes": (200_000 if family == "Gemma3" else 80_000) // ranks}
    with LLM(tmp_path, **TWINS | sizes, tensor_parallel_size=ranks) as llm:
        windows, params = (
            llm._service.model.runner.windows,
            SamplingParams(temperature=0, max_tokens=5, ignore_eos=True),
        )
        assert windows.page_count * 16 < len(prompt) / 2
        for _ in range(2):
            (result,) = llm.generate({"prompt_token_ids": prompt}, params)
            assert list(result.outputs[0].token_ids) == greedy(model, 5, input_ids=prompt)
        assert result.num_cached_tokens == 288
        content = np.arange(windows.store.page_bytes // 4, dtype=np.float32).tobytes()
        windows.store.write_page(1, memoryview(content))
        assert windows.store.read_page(1) == content


@pytest.mark.full
@pytest.mark.parametrize("family", [gemma, smolvlm])
def test_images_match_transformers(tmp_path, family):
    expect = save(tmp_path, family)
    with LLM(tmp_path, max_num_batched_tokens=30, max_logprobs=280, **TWINS | {"max_model_len": 512}) as llm:
        assert_like_transformers(llm, expect, ("See ", WIDE, "and", TALL, "now."), scores_prompt=True)


@pytest.mark.full
@pytest.mark.parametrize("model", [EMBEDDER, CROSS_ENCODER])
def test_a_trained_encoder_gives_the_cpu_runners_results_without_padding(model, monkeypatch):
    texts, results = ["A beacon.", "The keeper climbed the stairs of the lighthouse. " * 8, "Bananas"], []
    steps = watch(monkeypatch, Program, "run")
    for settings in ({"runner": "gpu", "kernel": "torch"}, {"runner": "cpu", "quantization": "none"}):
        with LLM(model, dtype="float32", **settings) as llm:
            results.append([each.outputs.score for each in llm.score("A lighthouse", texts)])
    np.testing.assert_allclose(*results, atol=1e-4)
    assert steps and all(plan.numbers[: plan.shape.rows].all() for _, plan in steps)


@pytest.mark.full
def test_an_encoder_with_windows_matches_transformers_through_the_kernels(tmp_path):
    sizes = {"hidden_size": 24, "intermediate_size": 20, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.ModernBertConfig(**sizes, local_attention=8, initializer_range=0.3, num_labels=3)
    (model := transformers.ModernBertForTokenClassification(config).eval()).save_pretrained(tmp_path)
    shutil.copy(tokenizer_file(), tmp_path)
    tokens = list(range(100, 140))
    with LLM(tmp_path, runner="gpu", dtype="float32") as llm:
        assert llm._service.model.runner.kernel == "triton"
        results = llm.encode([{"prompt_token_ids": each} for each in (tokens[:5], tokens)], use_activation=False)
    for result, length in zip(results, (5, 40), strict=True):
        np.testing.assert_allclose(result.outputs.data, their_logits(model, tokens[:length]), atol=1e-3)


def test_extractions_encoder_runs_on_the_device_that_was_asked_for(tiny_model):
    with LLM(tiny_model, device="cpu", threads=1) as llm:
        settings = Encoders("auto", llm._service.settings).named(EMBEDDER)._settings
    assert (settings.device, settings.threads) == ("cpu", 1)
