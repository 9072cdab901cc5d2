import socket
import stat

import openai
import pytest

from ferrule.server.dialects.openai import files
from tests.support import refusal


def test_upload_read_and_delete(client, folder):
    content, name = bytes(range(256)) * 5000, '../résumé "1"<b>.jsonl'
    upload = client.files.create(file=(name, content), purpose="batch")
    assert (upload.bytes, upload.purpose, upload.expires_at - upload.created_at) == (len(content), "batch", 30 * 86400)
    assert upload.filename == name.replace('"', "%22")  # as the client sends it
    assert client.files.retrieve(upload.id) == client.files.wait_for_processing(upload.id) == upload
    download = client.files.content(upload.id)
    assert download.content == content
    assert download.response.headers["content-disposition"].startswith("attachment; filename*=UTF-8''..%2Fr%C3%A9")
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [folder, *folder.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}
    assert client.files.delete(upload.id).deleted and not list((folder / "files").iterdir())
    for call in (client.files.retrieve, client.files.content, client.files.delete):
        with pytest.raises(openai.NotFoundError, match="does not exist"):
            call(upload.id)


def test_pages_of_a_list_survive_deleting(client):
    ids = [client.files.create(file=("a", b"a"), purpose="batch").id for _ in range(5)]
    assert [each.id for each in client.files.list(limit=2, order="asc")] == ids
    assert list(client.files.list(purpose="batch_output")) == []
    assert [client.files.delete(each.id).id for each in client.files.list(limit=2)] == ids[::-1]


@pytest.mark.parametrize("query", ["limit=0", "limit=x", "order=up", "after=nothing", "before=x"])
def test_a_wrong_query(server, query):
    assert refusal(server.http.get(f"/v1/files?{query}"))["param"] == query.partition("=")[0]


@pytest.mark.parametrize(
    ("data", "parts", "param"),
    [
        ({"purpose": "fine-tune"}, {"file": b"a"}, "purpose"),
        ({}, {"file": b"a"}, "purpose"),
        ({"purpose": "batch"}, {"other": b"a"}, "file"),
        ({"purpose": "batch", "file": "text"}, {"other": b"a"}, "file"),
        ({"purpose": "batch", "expires_after[seconds]": "soon"}, {"file": b"a"}, "expires_after"),
        ({"purpose": "batch"}, None, None),
    ],
)
def test_a_wrong_upload(server, data, parts, param):
    assert refusal(server.http.post("/v1/files", data=data, files=parts))["param"] == param


def test_a_damaged_form(server):
    reply = server.http.post("/v1/files", content=b"junk", headers={"content-type": "multipart/form-data; boundary=x"})
    assert "not a valid form" in refusal(reply)["message"]


def test_an_upload_that_is_too_large_or_cut_leaves_nothing(server, client, folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_UPLOAD_BYTES", 1000)
    whole = server.http.build_request("POST", "/v1/files", data={"purpose": "batch"}, files={"file": b"a" * 1000})
    kind, body = whole.headers["content-type"], whole.read()
    for content in (body, iter([body])):
        reply = server.http.post("/v1/files", content=content, headers={"content-type": kind})
        assert refusal(reply, 413)["param"] == "file"
    with socket.create_connection(server.address) as link:
        head = f"POST /v1/files HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: 900\r\n\r\n"
        link.sendall(head.encode() + body[:500])
    assert refusal(server.http.post("/v1/files", content=body[:500], headers={"content-type": kind}))
    assert list(client.files.list()) == [] == list((folder / "files").iterdir())
