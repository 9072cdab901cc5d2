"""An OpenAI-compatible server without a model: it answers {"t": the user's text}, or what a test has scripted."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = {"type": "object", "properties": {"t": {"type": "string"}}, "required": ["t"]}


def completion(content):
    return json.dumps({"choices": [{"finish_reason": "stop", "message": {"content": content}}]}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(200, b'{"data": [{"id": "echo"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._reply(404, b"{}")
        self.server.asked.append(text := body["messages"][-1]["content"])
        return self._reply(*(self.server.script(text) or (200, completion(json.dumps({"t": text})))))

    def _reply(self, status, body, length=None):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class EchoServer(ThreadingHTTPServer):
    """`script` takes a text, and gives None or a status, a body and perhaps a length to claim for it."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.asked, self.script = f"http://127.0.0.1:{self.server_port}", [], lambda text: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
