import argparse
from dataclasses import dataclass

import pytest

from ferrule.cli import flags, main, serve
from ferrule.core.setting_spec import Group, setting
from ferrule.core.settings import ServerSettings, Settings, WorkerSettings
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


def test_no_flags_give_the_defaults():
    assert parsed("") == Settings()


def test_a_declaration_is_enough_for_a_flag():
    @dataclass(frozen=True, kw_only=True)
    class Lamp(Group):
        title = "Lamp"
        watts: int | None = setting(None, "Up to 100% of `limit`", aliases=["--power"])
        colour: str = setting("grey", "Its colour", choices=("grey", "red"), synonyms={"ruby": "red"})
        lit: bool = setting(True, "Shine")

    parser = argparse.ArgumentParser()
    flags.add_group(parser, Lamp)
    options = parser.parse_args(["--power", "40", "--colour", "ruby", "--no-lit"])
    assert flags.filled(Lamp, vars(options)) == Lamp(watts=40, colour="red", lit=False)
    assert "Up to 100% of limit (default: none)" in " ".join(parser.format_help().split())


def test_a_variable_stands_in_for_a_missing_flag(monkeypatch):
    for name, value in {"FERRULE_API_KEY": "", "VLLM_API_KEY": "theirs", "DYN_NAMESPACE": "fleet"}.items():
        monkeypatch.setenv(name, value)
    assert flags.filled(WorkerSettings, {"namespace": None}).namespace == "fleet"
    assert flags.filled(ServerSettings, {}).api_key == ["theirs"]
    monkeypatch.setenv("FERRULE_API_KEY", "ours")
    assert flags.filled(ServerSettings, {}).api_key == ["ours"]
    assert flags.filled(ServerSettings, {"api_key": ["given"]}).api_key == ["given"]


@pytest.mark.parametrize("command", ["serve", "worker", "extract", "chat"])
def test_help_gives_a_setting_its_meaning(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "Tokens of prompt plus answer" in " ".join(capsys.readouterr().out.split())


def test_flags_that_ask_for_what_is_so_already():
    assert parsed("--tensor-parallel-size 1 --dp-size 1 --enable-auto-tool-choice --dtype auto") == parsed("")


@pytest.mark.parametrize(
    "line",
    ["--pp-size 2", "--data-parallel-size 0", "--lora-modules x=y", "--max-lora-rank 513", "--log-requests-level 4"],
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
