import openai
import pytest

from tests.server.storage.harness import CATS, CHAT
from tests.support import events, record, refusal

ASK = {"model": "tiny", "max_output_tokens": 3, "extra_body": CATS}
BRIEFLY = {"max_output_tokens": 3} | CATS


def seen(server, **fields):
    """The prompt that the model gets."""
    requests, submit = [], server.service.engine.submit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server.service.engine, "submit", lambda each, hear: (requests.append(each), submit(each, hear)))
        assert (reply := server.http.post("/v1/responses", json=BRIEFLY | fields)).is_success, reply.text
    return server.service.model.vocabulary.decode(requests[0].prompt, False)


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("stream", [False, True])
def test_store_retrieve_and_delete(client, folder, stream):
    response = client.responses.create(input="Secret-words.", stream=stream, **ASK)
    response = list(response)[-1].response if stream else response
    assert response.store is True and client.responses.retrieve(response.id) == response

    def is_on_disk():
        return any(b"Secret-words" in path.read_bytes() for path in folder.glob("*.sqlite3*") if "shm" not in path.name)

    assert is_on_disk()
    with pytest.raises(openai.BadRequestError, match="stream"):
        client.responses.retrieve(response.id, stream=True)
    client.responses.delete(response.id)
    assert not is_on_disk()
    for call in (client.responses.retrieve, client.responses.delete):
        with pytest.raises(openai.NotFoundError, match="is not stored"):
            call(response.id)
    reference = [{"type": "item_reference", "id": response.output[0].id}]
    for fields in ({"input": "Hi", "previous_response_id": response.id}, {"input": reference}):
        with pytest.raises(openai.NotFoundError, match="is not stored"):
            client.responses.create(**fields, **ASK)


def test_store_false_keeps_nothing(client):
    response = client.responses.create(input="Hi", store=False, **ASK)
    assert response.store is False
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(response.id)


def test_a_store_that_is_no_boolean_is_not_dropped_in_silence(server):
    reply = server.http.post("/v1/responses", json=BRIEFLY | {"input": "Hi", "store": "true"})
    assert (reply.json()["store"], reply.headers["x-ferrule-ignored-fields"]) == (False, "store")


def test_a_later_turn_sees_what_the_whole_history_would_give(client, server):
    first = client.responses.create(input="One.", instructions="Only for the first.", **ASK)
    second = client.responses.create(input="Two.", previous_response_id=first.id, **ASK)
    assert second.previous_response_id == first.id
    cats = {"role": "assistant", "content": " cat cat cat"}
    whole = seen(server, input=[user("One."), cats, user("Two."), cats, user("Three.")], instructions="New.")
    references = [{"type": "item_reference", "id": first.output[0].id}, {"id": second.output[0].id}]
    items = [user("One."), references[0], user("Two."), references[1], user("Three.")]
    assert seen(server, input=items, instructions="New.") == whole
    client.responses.delete(first.id)
    assert seen(server, input="Three.", previous_response_id=second.id, instructions="New.") == whole


def test_a_tool_loop(client, server):
    tools = [{"type": "function", "name": "set_lamp", "parameters": record(lit={"type": "boolean"})}]
    named = {"type": "function", "name": "set_lamp"}
    first = client.responses.create(input="Light.", tools=tools, tool_choice=named, model="tiny", temperature=0)
    (call,) = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "It is on."}
    whole = seen(server, input=[user("Light."), call.to_dict(), result])
    assert "set_lamp" in whole and seen(server, input=[result], previous_response_id=first.id) == whole


def test_one_caller_cannot_replace_anothers_response(client):
    first, second = (
        client.responses.create(input=text, extra_headers={"x-request-id": "same"}, **ASK) for text in "ab"
    )
    assert second.id == first.id and second.store is False and "request_id" in second.store_error
    assert client.responses.retrieve(first.id) == first


@pytest.mark.parametrize("fields", [{"previous_response_id": 7}, {"input": [{"type": "item_reference"}]}])
def test_a_wrong_reference(server, fields):
    assert [refusal(server.http.post("/v1/responses", json={"input": "Hi"} | fields))["param"]] == list(fields)


def test_references_count_against_the_limit_of_a_body(client, server):
    large = client.responses.create(input="Hi", metadata={"pad": "a" * 1_000_000}, **ASK)
    reply = server.http.post("/v1/responses", json={"input": [{"id": large.output[0].id}] * 40})
    assert refusal(reply, 413)["param"] == "input"


def test_a_chat_completion_is_stored_only_when_asked(client, server):
    ask = {"model": "tiny", "messages": [user("Hi")], "max_tokens": 2, "extra_body": CATS}
    whole = client.chat.completions.create(store=True, metadata={"a": "b"}, **ask)
    assert client.chat.completions.retrieve(whole.id) == whole and whole.metadata == {"a": "b"}
    chunks = events(server.chat(store=True, stream=True, max_tokens=2, **CATS))
    assert client.chat.completions.retrieve(chunks[0]["id"]).choices[0].message.content == " cat cat"
    assert refusal(server.http.post("/v1/responses", json={"input": "a", "previous_response_id": whole.id}), 404)
    assert client.chat.completions.delete(whole.id).deleted
    for absent in (whole.id, client.chat.completions.create(**ask).id):
        assert refusal(server.http.get(f"{CHAT}/{absent}"), 404)["param"] == "completion_id"


def test_truncation_drops_the_oldest_whole_turns(server):
    turns = [
        each for n in range(40) for each in (user(f"Question {n}."), {"role": "assistant", "content": f"Reply {n}."})
    ]
    fields = {"input": [*turns, user("Last.")], "instructions": "The rules."}
    assert "context length" in refusal(server.http.post("/v1/responses", json=BRIEFLY | fields))["message"]
    prompt = seen(server, truncation="auto", **fields)
    first = min(n for n in range(40) if f"Reply {n}." in prompt)
    assert prompt == seen(server, input=fields["input"][2 * first :], instructions="The rules.")
    assert refusal(
        server.http.post("/v1/responses", json=BRIEFLY | fields | {"input": fields["input"][2 * first - 2 :]})
    )
    assert seen(server, input=turns[:3], truncation="auto") == seen(server, input=turns[:3])
    alone = server.http.post("/v1/responses", json={"input": [*turns, user("cat " * 600)], "truncation": "auto"})
    assert refusal(alone)["param"] == "input"


def test_verbosity_reaches_the_prompt(server):
    assert len({seen(server, input="Hi", text={"verbosity": level}) for level in ("low", "medium", "high")}) == 3
