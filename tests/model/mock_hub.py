"""A hub on the loopback address, with the few routes that its client needs."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.references = {}, {}
        self.indexed = None  # a commit that the index names instead of the true one
        self.requests, self.downloads = 0, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def publish(self, files, reference="main"):
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit], self.references[reference] = files, commit

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests += 1
        path = unquote(urlsplit(self.path).path)
        found = re.fullmatch(rf"(?:/api/models)?/{REPO}(?:/([\w-]+)/([^/]+)(?:/(.*))?)?", path)
        if not found:
            return self._send(404, headers={"X-Error-Code": "RepoNotFound"})
        route, revision, name = found.groups()
        commit = self.server.references.get(revision or "main", revision)
        if commit not in self.server.commits:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.server.commits[commit]
        if route == "resolve":
            return self._send_file(commit, name, files.get(name))
        if route in (None, "revision"):
            reply = {
                "id": REPO,
                "sha": self.server.indexed or commit,
                "siblings": [{"rfilename": name} for name in files],
            }
        else:
            asked = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()).get("paths", files)
            names = [each for each in asked if each in files and each.startswith(name or "")]
            reply = [{"type": "file", "path": each, "size": len(files[each]), "oid": "0" * 40} for each in names]
        return self._send(200, json.dumps(reply).encode())

    do_HEAD = do_POST = do_GET

    def _send_file(self, commit, name, content):
        headers = {"X-Repo-Commit": commit}
        if content is None:
            return self._send(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = hashlib.sha256(content).hexdigest()
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self._send(206, content[int(span[1]) : int(span[2]) + 1], headers)
        if self.command == "GET":
            self.server.downloads.append(name)
        return self._send(200, content, headers)

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
