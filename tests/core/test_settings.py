import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import LLM, StartupError
from ferrule.core.settings import GROUPS, ServerSettings, Settings, WorkerSettings

ROOT = Path(__file__).parents[2]


def test_the_docs_page_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/settings_page.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == page, "run the command in the page's first line"


def test_each_setting_is_in_one_group():
    grouped = [name for group in (*GROUPS, ServerSettings, WorkerSettings) for name in group.specs()]
    fields = [each.name for kind in (Settings, ServerSettings, WorkerSettings) for each in dataclasses.fields(kind)]
    assert sorted([*grouped, "data_parallel_rank"]) == sorted(set(fields))


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (Settings, {"dtype": "int4"}, "--dtype is 'int4'; choose one of auto, bfloat16, float16, float32."),
        (Settings, {"runner": None}, "--runner is None; choose one of auto, cpu, gpu, torch, generate, pooling."),
        (Settings, {"log_requests_level": 4}, "--log-requests-level is 4; choose one of 0, 1, 2, 3."),
        (Settings, {"threads": 1.5}, "--threads is 1.5; give a whole number of at least 1."),
        (Settings, {"grammar_timeout": 0}, "--grammar-timeout is 0; give a number above 0 and up to 3600."),
        (Settings, {"max_logprobs": -2}, "--max-logprobs is -2; give at least -1."),
        (Settings, {"lora_modules": {"a": "b"}}, "--lora-modules needs --enable-lora."),
        (ServerSettings, {"shutdown_timeout": -1}, "--shutdown-timeout is -1; give seconds, from 0 up."),
        (WorkerSettings, {"handover_timeout": 0}, "--handover-timeout is 0; give seconds, above 0."),
    ],
)
def test_a_wrong_value_is_named(kind, given, message):
    with pytest.raises(StartupError) as raised:
        kind(**given)
    assert str(raised.value) == message


@pytest.mark.parametrize("name", ["tool_call_parser", "reasoning_parser"])
def test_an_unknown_parser_is_named_before_the_model_is_opened(name, tmp_path):
    with pytest.raises(StartupError, match=r"-parser is 'abacus'; choose one of .*mistral"):
        LLM(tmp_path / "absent", **{name: "abacus"})


def test_keys_are_not_shown():
    assert "secret" not in repr(ServerSettings(api_key=["secret"]))
