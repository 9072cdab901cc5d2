import shutil
import subprocess

import pytest

from tests.support import ServerThread, record


@pytest.fixture(scope="module")
def used(tiny_model):
    with ServerThread(tiny_model, served_model_name="tiny", on_length="close") as server:
        for stream in (False, True):
            server.complete(prompt=[5] * 40, max_tokens=10, ignore_eos=True, n=2, stream=stream)
        server.complete(
            prompt=[6], guided_json=record(note={"type": "string"}), logit_bias={"2644": 100}, max_tokens=12
        )
        server.complete(guided_regex="(")
        yield server


@pytest.mark.parametrize(
    ("names", "value"),
    [
        ("vllm:prompt_tokens_total sglang:prompt_tokens_total sglang_prompt_tokens_total", 81),
        ("vllm:prefix_cache_queries_total", 81),
        ("vllm:prefix_cache_hits_total", 32),
        ("sglang:cache_hit_rate", 32 / 81),
        ("vllm:generation_tokens_total sglang:generation_tokens_total vllm:request_generation_tokens_sum", 52),
        ("vllm:request_success_total vllm:time_to_first_token_seconds_count sglang:queue_time_seconds_count", 5),
        ("vllm:request_prefill_time_seconds_count vllm:request_decode_time_seconds_count", 5),
        ("vllm:request_time_per_output_token_seconds_count", 5),
        ("sglang:num_requests_total vllm:e2e_request_latency_seconds_count", 3),
        ("vllm:request_max_num_generation_tokens_sum", 32),
        ("vllm:cache_config_info vllm:lora_requests_info ferrule_closed_answers_total ferrule_request_errors_total", 1),
        ("ferrule_grammar_compilations_total ferrule_grammar_compile_seconds_count", 2),
        ("sglang:num_aborted_requests_total vllm:num_requests_running sglang:token_usage", 0),
    ],
)
def test_values(used, names, value):
    assert {used.metric(name, model_name="tiny") for name in names.split()} == {value}


def test_forced_tokens_and_gaps(used):
    assert 3 <= used.metric("ferrule_forced_tokens_total") < 12
    assert 36 <= used.metric("vllm:inter_token_latency_seconds_count", engine="0") < 52
    gaps = used.metric("vllm:inter_token_latency_seconds_sum")
    assert {used.metric(f"{who}:time_per_output_token_seconds_sum") for who in ("vllm", "sglang")} == {gaps}


def test_the_tokens_of_each_step(tiny_model):
    with ServerThread(tiny_model, speculation=False) as server:
        server.complete(prompt=[5] * 7, max_tokens=3, ignore_eos=True)
        server.wait_until_idle()
        assert [server.metric(f"vllm:iteration_tokens_total_{part}") for part in ("count", "sum")] == [3, 7 + 2]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_objects_only_to_inherited_names(used):
    text = used.http.get("/metrics").text
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    complaints = [line for line in done.stderr.splitlines() if "should not contain ':'" not in line]
    assert done.returncode == 3  # the text parses, and there is advice
    complaints = [line for line in complaints if not line.startswith("vllm:iteration_tokens_total ")]
    assert [line for line in complaints if not (line.startswith("sglang") and "include type 'histogram'" in line)] == []
