"""Two processes over gloo, against one."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from ferrule import LLM, StartupError
from ferrule.core.settings import Settings
from ferrule.families.protocol import Unimplemented
from ferrule.model.checkpoint import Checkpoint
from ferrule.runners.gpu.program import Program
from ferrule.runners.loading import _load_split
from ferrule.runners.parallel.group import Group
from ferrule.runners.parallel.runner import SplitRunner
from tests.cluster.test_handover import hand_over
from tests.runners import faulty_ranks
from tests.support import (
    ServerProcess,
    ServerThread,
    eventually,
    first_choice,
    greedy,
    json_schema,
    random_adapter,
    random_checkpoint,
    record,
    refusal,
)

pytestmark = pytest.mark.full

TWINS = {"runner": "gpu", "kernel": "torch"}  # they start sooner than Transformers does
PERSON = record(name={"type": "string", "maxLength": 12}, age={"type": "integer"})
REQUESTS = [
    {"prompt": list(range(100, 150))},
    {"prompt": [*range(100, 140), 49151], "temperature": 1, "seed": 3},
    {"response_format": json_schema(PERSON), "max_tokens": 40},
    {"guided_regex": "[a-z]{9} [0-9]+"},
    {"model": "a"},
    {"model": "a", "response_format": json_schema(PERSON), "max_tokens": 40},
]


def answers(server, **common):
    common |= {"return_token_ids": True, "on_length": "close"}
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        replies = pool.map(lambda fields: server.complete(**fields, **common), REQUESTS)
    return [first_choice(reply)["token_ids"] for reply in replies]


def followers(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] * ("ferrule.runners.parallel.follower" in child.cmdline())
    return found


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return eventually(lambda: all(map(has_ended, processes)))


@pytest.fixture(scope="module")
def one_rank(tiny_model, tmp_path_factory):
    """The flags for two ranks with an adapter, and the answers of one."""
    random_adapter(folder := tmp_path_factory.mktemp("adapter"), tiny_model)
    with ServerThread(tiny_model, runner="torch", enable_lora=True, lora_modules={"a": folder}) as server:
        return ["--tensor-parallel-size", 2, "--enable-lora", "--lora-modules", f"a={folder}"], answers(server)


def test_two_ranks_give_the_tokens_of_one_until_one_is_killed(tiny_model, one_rank):
    flags, expected = one_rank
    with ServerProcess(tiny_model, "--runner", "torch", *flags) as server:
        assert answers(server) == expected
        assert server.http.get("/server_info").json()["tp_size"] == 2
        first = psutil.Process(server.process.pid)
        (second,), children = followers(first), first.children(recursive=True)
        assert {link.laddr.ip for each in (first, second) for link in each.net_connections()} == {"127.0.0.1"}

        body = {"prompt": "Once", "max_tokens": 500, "ignore_eos": True, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=body) as reply:
            next(lines := reply.iter_lines())
            second.kill()
            frames = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        assert "Rank 1 ended by signal 9" in frames[-1]["error"]["message"]
        assert server.process.wait(30) == 1 and have_ended(children)
    assert "Rank 1 ended by signal 9" in "".join(server.stderr) and "Traceback" not in "".join(server.stderr)


def test_a_replica_of_two_ranks_returns_after_one_is_killed_and_leaves_with_rank_0(tiny_model, one_rank):
    flags, expected = one_rank
    with ServerProcess(tiny_model, "--runner", "gpu", "--kernel", "torch", "-dp", 2, *flags) as server:
        assert answers(server, data_parallel_rank=0) == answers(server, data_parallel_rank=1) == expected
        assert server.http.get("/server_info").json()["max_running_requests"] == 256
        victim, survivor = followers(front := psutil.Process(server.process.pid))
        assert (replica := victim.parent()) != survivor.parent()

        victim.kill()
        assert have_ended([replica])
        eventually(lambda: server.metric("ferrule_replica_up") == 1)
        assert answers(server) == expected
        eventually(lambda: server.metric("ferrule_replica_up") == 2, 120)
        assert answers(server, data_parallel_rank=0) == answers(server, data_parallel_rank=1) == expected

        ranks = followers(front)
        assert survivor in ranks
        folder = ranks[0].cmdline()[-1]
        ranks[0].parent().kill()
        assert have_ended(ranks[:1]) and not Path(folder).exists()
    assert have_ended(ranks)


def test_a_rank_that_ends_between_steps_ends_the_engine(tiny_model):
    with ServerThread(tiny_model, tensor_parallel_size=2, **TWINS) as server:
        (rank,) = followers(psutil.Process())
        rank.send_signal(signal.SIGTERM)
        assert "Rank 1 ended by signal 15" in str(server.service.engine.stopped.result(30))
        assert server.http.get("/health").status_code == server.complete().status_code == 503


def load_ranks_with(monkeypatch, pytestconfig, loader):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    monkeypatch.setattr("ferrule.runners.parallel.runner.SplitRunner", lambda _, *rest: SplitRunner(loader, *rest))


@pytest.mark.parametrize(
    ("runner", "loader"),
    [(TWINS, faulty_ranks.cramped_gpu_rank), ({"runner": "torch"}, faulty_ranks.cramped_torch_rank)],
    ids=["gpu", "torch"],
)
def test_ranks_that_run_out_of_memory_halve_the_step_or_fail_it_and_go_on(
    tiny_model, one_rank, monkeypatch, pytestconfig, caplog, runner, loader
):
    (*_, adapter), expected = one_rank
    load_ranks_with(monkeypatch, pytestconfig, loader)
    adapters = {"enable_lora": True, "lora_modules": dict([adapter.split("=")])}
    with ServerThread(tiny_model, tensor_parallel_size=2, **adapters, **runner) as server:
        for fields in ({"model": "a"}, {"prompt": [*range(100, 140), faulty_ranks.CURSED_TOKEN]}):
            assert "out of memory" in refusal(server.complete(**fields), 503)["message"]
        assert answers(server) == expected
        assert "so it runs in two parts" in caplog.text
        server.wait_until_idle()


def test_two_ranks_give_transformers_tokens_through_the_kernels(tmp_path, monkeypatch):
    model, prompt = random_checkpoint(tmp_path, num_hidden_layers=1), list(range(100, 118))
    constrained = {"prompt": prompt, "guided_regex": "(harbour|beacon) light [0-9]", "return_token_ids": True}
    with ServerThread(tmp_path, runner="cpu", dtype="float32", kv_cache_dtype="float32") as alone:
        expected = first_choice(alone.complete(**constrained))
    with ServerThread(tmp_path, tensor_parallel_size=2, runner="gpu", dtype="float32") as server:
        assert server.http.get("/server_info").json()["kernel"] == "triton"
        choice = first_choice(server.complete(prompt=prompt, max_tokens=3, return_token_ids=True))
        assert first_choice(server.complete(**constrained)) == expected
        others, aborts = followers(psutil.Process()), []
        monkeypatch.setattr(Group, "abort", lambda _: aborts.append(have_ended(others)))  # it waits as NCCL's does
    assert choice["token_ids"] == greedy(model, 3, input_ids=prompt)
    assert aborts == [True]


def test_a_kernel_that_is_wrong_on_another_rank_calls_for_another_runner(tiny_model, monkeypatch, pytestconfig):
    load_ranks_with(monkeypatch, pytestconfig, faulty_ranks.gpu_rank_with_a_wrong_kernel)
    with pytest.raises(Unimplemented, match=r"Rank 1 failed: .*kernel rms_norm differs"):
        _load_split(Checkpoint(str(tiny_model)), Settings(tensor_parallel_size=2), on_gpu_runner=True)
    assert not followers(psutil.Process())


def test_a_step_during_which_a_rank_was_lost_gives_no_token(tiny_model, monkeypatch):
    """An aborted NCCL lets the step end without an error, and with wrong sums."""
    with ServerThread(tiny_model, tensor_parallel_size=2, **TWINS) as server:
        logits = Program.logits

        def late_logits(*arguments):
            followers(psutil.Process())[0].kill()
            server.service.model.ranks.lost.result(30)
            return logits(*arguments)

        monkeypatch.setattr(Program, "logits", late_logits)
        assert "Rank 1 ended by signal 9" in refusal(server.complete(max_tokens=1), 503)["message"]


def test_a_rank_that_cannot_load_says_why(editable_model):
    weights = load_file(editable_model / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"][-1] = np.nan
    save_file(weights, editable_model / "model.safetensors")
    with pytest.raises(StartupError, match=r"Rank 1 failed: .*up_proj.* not finite"):
        LLM(editable_model, tensor_parallel_size=2, **TWINS)
    assert not followers(psutil.Process())


def test_a_rank_whose_device_cannot_be_used_keeps_nobody_waiting(tiny_model, monkeypatch):
    monkeypatch.setattr("ferrule.runners.parallel.runner.rank_devices", lambda *_: ["cpu", "cuda:99"])
    with pytest.raises(StartupError, match="Rank 1 failed: --device cuda:99 cannot be used"):
        LLM(tiny_model, tensor_parallel_size=2, **TWINS)


@pytest.mark.parametrize(("runner", "sizes"), [({"runner": "torch"}, (2, 1)), (TWINS, (1, 2))], ids=["from", "to"])
def test_pages_move_between_workers_of_different_sizes(tiny_model, runner, sizes):
    answer, own = hand_over(*({"model": str(tiny_model), "tensor_parallel_size": size} | runner for size in sizes))
    assert (answer.cached_tokens, own.cached_tokens, answer.tokens) == (80, 0, own.tokens)
    expected = [score.logprob for score in own.scores]
    assert [score.logprob for score in answer.scores] == pytest.approx(expected, abs=1e-4)
    assert not followers(psutil.Process())
