"""A program written against release 0.1.0 (commit 6db5454) keeps working. Never edit that release's file to pass."""

import argparse
import dataclasses
import json
from pathlib import Path

import pytest

import ferrule
from tests.support import ServerThread
from tests.surface import describe

RELEASED = json.loads(Path(__file__).with_name("0.1.0.json").read_text())


@pytest.mark.parametrize("name", RELEASED["names"])
def test_names_and_signatures(name):
    assert list(describe.class_breaks(RELEASED["names"][name], describe.describe_names()[name])) == []


def test_attributes_that_only_an_instance_shows():
    refusal = ferrule.Refusal("seed", "is odd")
    assert (refusal.param, refusal.reason) == ("seed", "is odd")


@pytest.mark.parametrize("kind", ["LLM", "AsyncLLM"])
def test_the_settings_of_an_llm(kind, tmp_path):
    with pytest.raises(ferrule.StartupError, match="is not a folder"):  # so every keyword was taken
        getattr(ferrule, kind)(**RELEASED["settings"] | {"model": str(tmp_path / "absent")})
    with pytest.raises((TypeError, ferrule.StartupError), match="unheard_of"):
        getattr(ferrule, kind)(str(tmp_path / "absent"), unheard_of=1)


def test_the_defaults_of_the_settings():
    now = describe.describe_settings()
    assert {name: now[name] for name in RELEASED["settings"]} == RELEASED["settings"]


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_flags(command):
    assert list(describe.command_breaks(RELEASED["commands"][command], describe.describe_commands()[command])) == []


def test_routes(tiny_model):
    with ServerThread(tiny_model, served_model_name="tiny") as server:

        def is_served(route):
            method, path = route.replace("{name:path}", "tiny").split()
            return server.http.request(method, path).status_code not in (404, 405)

        assert [route for route in RELEASED["routes"] if not is_served(route)] == []
        assert not is_served("GET /unheard_of") and not is_served("DELETE /health")


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, /, b, c=1, d=2, *, e=3, f=4: None, False),
        (lambda renamed, b=0, c=1, e=3: None, False),
        (lambda a, /, b, c=1: None, True),
        (lambda a, /, b, c=2, *, e=3: None, True),
        (lambda a, /, b, renamed=1, *, e=3: None, True),
        (lambda a, /, b, d=2, c=1, *, e=3: None, True),
        (lambda a, /, b, *, c=1, e=3: None, True),
        (lambda a, b, /, c=1, *, e=3: None, True),
        (lambda a, /, b, c, *, e=3: None, True),
        (lambda a, /, b, c=1, *, e=3, f: None, True),
    ],
)
def test_only_additions_to_a_signature_pass(later, breaks):
    old, new = map(describe.describe_call, (lambda a, /, b, c=1, *, e=3: None, later))
    assert any(describe.call_breaks(old, new)) == breaks


def test_only_additions_to_a_class_pass():
    def described(*fields, **methods):
        kind = dataclasses.make_dataclass("Result", [(name, int, 0) for name in fields], namespace=methods)
        kind.__module__ = "ferrule"
        return describe.describe_class(kind)

    old = described("a", "b", close=lambda self: None)
    assert not any(describe.class_breaks(old, described("a", "b", "c", close=lambda self, now=False: None)))
    assert any(describe.class_breaks(old, described("b", "a", close=lambda self: None)))
    assert any(describe.class_breaks(old, described("a", "b", close=lambda self, now: None)))
    assert any(describe.class_breaks(old, described("a", "b")))


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        ({"--mode": {"choices": "abc"}, "--new": {}, "file": {"nargs": "?"}}, False),
        ({"--renamed": {"choices": "ab"}}, True),
        ({"--mode": {"choices": "a"}}, True),
        ({"--mode": {"action": "store_true"}}, True),
        ({"--mode": {"choices": "ab", "required": True}}, True),
        ({"--mode": {"choices": "ab"}, "file": {}}, True),
    ],
)
def test_only_additions_to_a_command_pass(later, breaks):
    def described(arguments):
        parser = argparse.ArgumentParser()
        for name, options in arguments.items():
            parser.add_argument(name, **options)
        return describe.describe_command(parser)

    assert any(describe.command_breaks(described({"--mode": {"choices": "ab"}}), described(later))) == breaks
