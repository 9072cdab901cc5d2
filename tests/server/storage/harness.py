"""Servers with a data folder of their own, and short ways to make and read batches."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import openai

from ferrule.core.settings import ServerSettings
from ferrule.server.storage.folder import DATABASE
from tests.support import CAT, ServerThread, eventually

CHAT = "/v1/chat/completions"
CATS = {"logit_bias": {str(CAT): 100}, "temperature": 0}
FORMAT_1 = Path(__file__).with_name("format-1")
ENDED = ("completed", "failed", "expired", "cancelled")


def storing(model, folder, engine=None, **settings):
    return ServerThread(
        model, ServerSettings(data_dir=str(folder), **settings), served_model_name="tiny", **engine or {}
    )


def client_of(server, key="none"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def respond(server, headers=None, **fields):
    body = {"input": "Hi", "max_output_tokens": 2} | CATS | fields
    return server.http.post("/v1/responses", json=body, headers=headers)


def upload(server, size):
    return server.http.post("/v1/files", data={"purpose": "batch"}, files={"file": b"a" * size})


def change(folder, *statements):
    with closing(sqlite3.connect(folder / DATABASE)) as db:
        db.executescript(";".join(statements))


def request(custom_id, text="Hi", url=CHAT, **fields):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 2, "temperature": 0} if url == CHAT else {}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body | fields}


def numbered(count, **fields):
    return [request(f"row-{number}", f"Row {number}", **fields) for number in range(count)]


def jsonl(lines):
    return "".join((each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)) + "\n" for each in lines)


def submit(client, lines, endpoint=CHAT, **fields):
    content = lines if isinstance(lines, bytes) else jsonl(lines).encode()
    upload = client.files.create(file=("in.jsonl", content), purpose="batch")
    return client.batches.create(input_file_id=upload.id, endpoint=endpoint, **{"completion_window": "24h"} | fields)


def when(client, batch, condition):
    return eventually(lambda: condition(now := client.batches.retrieve(batch.id)) and now, 60)


def ended(client, batch):
    return when(client, batch, lambda now: now.status in ENDED)


def results(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).content.splitlines()] if file_id else []


def ids_in(client, file_id):
    return [result["custom_id"] for result in results(client, file_id)]
