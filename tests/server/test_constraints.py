import json
import re

import pytest

from ferrule.constraints.spec import Spec
from tests.support import ServerThread, events, first_choice, json_schema, record, refusal

FLAG = record(lit={"type": "boolean"})
NOTE = record(note={"type": "string", "minLength": 1}, floors={"type": "integer"})
TAGS = {"type": "structural_tag", "format": {"type": "const_string", "value": "qzv"}}
ENDLESS = {"logit_bias": {"2644": 100}, "max_tokens": 20}
CLOSING = ENDLESS | {"on_length": "close"}
IS_FLAG = r'\{"lit": (true|false)\}'


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": json_schema(FLAG)}, IS_FLAG),
        ({"response_format": {"type": "json_schema", "schema": FLAG}}, IS_FLAG),
        ({"structured_outputs": {"json": json.dumps(FLAG)}}, IS_FLAG),
        ({"guided_json": FLAG, "response_format": json_schema(FLAG)}, IS_FLAG),
        ({"guided_decoding": {"json_schema": FLAG, "json": NOTE}}, IS_FLAG),
        ({"json_schema": json.dumps(FLAG), "regex": "", "response_format": {"type": "text"}}, IS_FLAG),
        ({"guided_json": FLAG, "guided_whitespace_pattern": ""}, r'\{"lit":(true|false)\}'),
        ({"structured_outputs": {"json": FLAG, "disable_any_whitespace": False}}, r'\{\s*"lit":\s*(true|false)\s*\}'),
        ({"response_format": {"type": "json_object"}}, r"\{.*\}"),
        ({"structured_outputs": {"json_object": True}}, r"\{.*\}"),
        *(({name: "q[xz]v"}, "q[xz]v") for name in ("regex", "guided_regex")),
        *(({name: 'root ::= "qzv"'}, "qzv") for name in ("ebnf", "guided_grammar")),
        *(
            ({group: {key: value}}, "qzv")
            for group in ("structured_outputs", "guided_decoding")
            for key, value in (("regex", "qzv"), ("choice", ["qzv"]), ("grammar", 'start: "qzv"'))
        ),
        ({"guided_choice": ["qzv"], "guided_decoding_backend": "guidance"}, "qzv"),
        ({"response_format": TAGS}, "qzv"),
        ({"structural_tag": json.dumps(TAGS)}, "qzv"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAGS)}}, "qzv"),
    ],
)
def test_every_spelling(server, fields, pattern):
    assert re.fullmatch(pattern, first_choice(server.chat(**fields))["message"]["content"])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"guided_json": FLAG, "guided_regex": "a"}, "guided_regex"),
        ({"structured_outputs": {"jsno": FLAG}}, "structured_outputs"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": FLAG, "x": 1}}}, "response_format"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"guided_regex": "(a"}, "guided_regex"),
        ({"guided_json": {"enum": ["x" * 10**6]}}, "guided_json"),
        ({"guided_choice": ["a"], "allowed_token_ids": [100]}, "allowed_token_ids"),
        ({"guided_choice": ["cat"], "bad_words": ["cat"]}, "bad_words"),
        ({"guided_choice": ["a"], "on_length": "maybe"}, "on_length"),
        ({"thinking_token_budget": 5}, "thinking_token_budget"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals(server, fields, param):
    assert refusal(server.chat(**fields))["param"] == param


def test_a_closed_answer_says_so_whole_and_streamed(server):
    choice = first_choice(server.chat(guided_json=NOTE, **CLOSING))
    assert json.loads(choice["message"]["content"])["floors"] == 0
    assert (choice["finish_reason"], choice["closed_early"], choice["filled"]) == ("length", True, ["/note", "/floors"])
    parts = [chunk["choices"][0] for chunk in events(server.chat(guided_json=NOTE, stream=True, **CLOSING))]
    assert "".join(part["delta"].get("content", "") for part in parts) == choice["message"]["content"]
    assert parts[-1]["filled"] == choice["filled"]


def test_an_answer_closes_within_the_context(tiny_model):
    with ServerThread(tiny_model, max_model_len=32, on_length="close") as small:
        reply = small.complete(guided_json=NOTE, max_tokens=None, logit_bias={"2644": 100})
    assert (first_choice(reply)["closed_early"], reply.json()["usage"]["total_tokens"]) == (True, 32)


def test_a_budget_below_the_shortest_document_gets_the_number_needed(server):
    needed = server.http.post("/v1/constraints/check", json={"guided_json": NOTE}).json()["shortest_tokens"]
    assert f"needs {needed}" in refusal(server.chat(guided_json=NOTE, max_tokens=needed - 1, stream=True))["message"]
    closed = first_choice(server.chat(guided_json=NOTE, max_tokens=needed, on_length="close"))
    assert json.loads(closed["message"]["content"])["note"]


def test_a_stop_string_acts_only_where_the_answer_is_complete(server):
    choice = first_choice(server.complete(guided_regex="( cat){3,}", stop=" ", **ENDLESS))
    assert (choice["text"], choice["finish_reason"]) == (" cat cat cat", "stop")


def test_the_end_of_a_grammar_beats_min_tokens_and_ignore_eos(server):
    assert first_choice(server.complete(guided_regex="a|b", min_tokens=9, ignore_eos=True))["finish_reason"] == "stop"


def test_a_lossy_rewrite_is_reported(server):
    schema = {"type": "array", "maxItems": 1, "contains": {"const": 1}}
    verdict = server.http.post("/v1/constraints/check", json={"response_format": json_schema(schema)}).json()
    assert (verdict["accepted"], verdict["shortest_document"]) == (True, "[1]")
    assert [(each["pointer"], each["keyword"]) for each in verdict["narrowed"]] == [("#", "contains")]
    assert server.chat(guided_json=schema).json()["narrowed"] == verdict["narrowed"]
    assert "narrowed" not in server.chat(guided_json=FLAG).json()


def test_every_narrowing_is_reported(server):
    schema = record(**{f"at{index}": {"type": "string", "format": "time"} for index in range(30)})
    assert len(server.http.post("/v1/constraints/check", json={"guided_json": schema}).json()["narrowed"]) == 30


def test_check_gives_the_reason_for_a_refusal(server):
    verdict = server.http.post("/v1/constraints/check", json={"guided_json": record(a={"enum": []})}).json()
    assert not verdict["accepted"] and "enum at #/properties/a" in verdict["reason"]
    assert "no constraint" in refusal(server.http.post("/v1/constraints/check", json={}))["message"]


def test_an_answer_that_fails_the_final_check_is_withheld(server, monkeypatch):
    compiler = server.service.gate.compiler
    compile_it = compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda spec: compile_it(Spec("json", '{"const": 3}')))
    reply = server.chat(guided_json=FLAG)
    assert "breaks type" in refusal(reply, 500)["message"]
    assert reply.headers["x-should-retry"] == "false"
    *chunks, last = events(server.chat(guided_json=FLAG, stream=True))
    assert "error" in last and not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
