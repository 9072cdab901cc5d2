import argparse

import pytest

from ferrule.cli import serve
from tests.support import ServerThread, edit_json, first_choice, refusal, run_cli


def parsed(line):
    parser = argparse.ArgumentParser()
    serve.declare(parser)
    return serve.settings_from(parser.parse_args(line.split()))[0]


@pytest.mark.parametrize(
    ("vllm", "sglang"),
    [
        ("m", "--model-path m"),
        ("--tokenizer t", "--tokenizer-path t"),
        ("--max-model-len 9", "--context-length 9"),
        ("--gpu-memory-utilization 0.5", "--mem-fraction-static 0.5"),
        ("--max-num-seqs 9", "--max-running-requests 9"),
        ("--max-num-batched-tokens 9", "--chunked-prefill-size 9"),
        ("--no-enable-prefix-caching", "--disable-radix-cache"),
        ("--structured-outputs-config.backend guidance", "--grammar-backend llguidance"),
        ("--otlp-traces-endpoint localhost:4317", "--enable-trace"),
        ("--enable-log-requests", "--log-requests"),
        ("--dtype float16", "--dtype half"),
        ("--enable-lora --lora-modules a=b", '--enable-lora --lora-paths {"name":"a","path":"b"}'),
    ],
)
def test_both_spellings(vllm, sglang):
    assert parsed(vllm) == parsed(sglang) != parsed("")


def test_flags_that_ask_for_what_is_so_already():
    assert parsed(
        "--tensor-parallel-size 1 --dp-size 1 --enforce-eager --enable-auto-tool-choice --dtype auto"
    ) == parsed("")


@pytest.mark.parametrize(
    "line",
    ["--tp-size 2", "--data-parallel-size 0", "--lora-modules x=y", "--max-lora-rank 513", "--log-requests-level 4"],
)
def test_what_cannot_be_honoured_stops_the_launch_by_name(line):
    done = run_cli("serve", *line.split())
    assert done.returncode and line.split()[0] in done.stderr and len(done.stderr.splitlines()) == 1


def test_another_tokenizer_and_template(editable_model, tiny_model):
    (editable_model / "tokenizer.json").unlink()
    with ServerThread(editable_model, tokenizer=str(tiny_model), chat_template="{{ messages[0].content }}") as server:
        assert server.chat(" cat", return_token_ids=True).json()["prompt_token_ids"] == [2644]


@pytest.mark.parametrize("mode", ["auto", "vllm"])
def test_the_generation_config_applies_on_v1_alone(editable_model, mode):
    edit_json(editable_model / "generation_config.json", top_k=1)
    with ServerThread(editable_model, generation_config=mode, scheduling_policy="fcfs") as server:
        greedy, default = (first_choice(server.complete(temperature=each, seed=1))["text"] for each in (0, None))
        native = server.http.post(
            "/generate", json={"text": "The harbour was", "sampling_params": {"max_new_tokens": 16, "seed": 1}}
        )
        assert refusal(server.complete(priority=1))["param"] == "priority"
    assert (default == greedy) == (mode == "auto") and native.json()["text"] != greedy
