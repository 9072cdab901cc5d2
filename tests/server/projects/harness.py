"""A project as the page drives it, without a browser."""

import json

from tests.support import eventually

PROJECTS = "/playground/projects"
QUOTE = {"type": "string", "x-quote": True}


def lines(*parts):
    return "".join(json.dumps(part) + "\n" for part in parts).encode()


class Project:
    def __init__(self, server, schema=None, texts=(), *, export=None, key=None, project_id=None, **question):
        self.http, self.headers = server.http, {"authorization": f"Bearer {key}"} if key else {}
        question["record_schema"] = json.dumps(schema) if schema else ""
        rows = [{"row": {"text": text}} for text in texts]
        head = {"ferrule_project": 1, "project": {"name": "Mine", "question": question}}
        content = export or lines(head, *[{"file": {"name": "Given", "split": "as given"}}] * bool(rows), *rows)
        self.id = project_id or self.http.post(PROJECTS, content=content, headers=self.headers).json()["id"]

    def send(self, method, path="", **options):
        return self.http.request(method, f"{PROJECTS}/{self.id}{path}", headers=self.headers, **options)

    def ask(self, method, path="", **options):
        reply = self.send(method, path, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def state(self):
        return self.ask("GET")

    def set_schema(self, schema):
        self.ask("PATCH", json={"question": {"record_schema": json.dumps(schema)}})

    def upload(self, name, content, **options):
        return self.send("POST", "/files", params={"name": name} | options, content=content)

    def run(self):
        self.ask("POST", "/run", json={})
        return self.finished()

    def finished(self):
        eventually(lambda: not self.state()["is_running"], 300)
        state = self.state()
        assert not state["run"]["error"]
        return state

    def form(self, number):
        return self.ask("GET", f"/rows/{number}")

    def correct(self, number, shown=None, **typed):
        shown = shown or self.form(number)["typed"]
        return self.send("PATCH", f"/rows/{number}", json={"shown": shown, "typed": shown | typed})

    def download(self, kind):
        reply = self.send("GET", f"/downloads/{kind}")
        assert reply.is_success, reply.text
        return reply.content

    def records(self, kind="jsonl"):
        return [json.loads(line) for line in self.download(kind).splitlines()]
