"""Every host here is a server that the test starts on loopback."""

import asyncio
import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ferrule.admission.media import fetch
from ferrule.core.settings import Settings


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        target = self.path.partition("?to=")[2] or (self.path if self.path == "/loop" else None)
        self.send_response(302 if target else 404 if self.path == "/missing" else 200)
        self.send_header("location", target)
        self.end_headers()
        with suppress(OSError):
            while self.path in ("/endless", "/slow"):
                self.wfile.write(b"x" * (1 << 20 if self.path == "/endless" else 1))
                time.sleep(0.1 * (self.path == "/slow"))
            self.wfile.write(b"picture")

    def log_message(self, *_):
        pass


@pytest.fixture
def hosts():
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server in servers:
        server.seen, server.name = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def get(url, **settings):
    try:
        return asyncio.run(fetch.Fetcher(Settings(**settings)).fetch(url))
    except fetch.BadMedium as error:
        return str(error)


def test_only_listed_hosts_are_reached_and_redirects_count(hosts):
    listed, other = hosts
    assert "--allowed-media-domains" in get(f"http://{other.name}/a")
    for url in (f"{other.name}/a", f"{listed.name}/?to=http://{other.name}/a", f"{listed.name}@{other.name}/a"):
        assert "--allowed-media-domains" in get(f"http://{url}", allowed_media_domains=[listed.name])
    assert other.seen == []
    assert get(f"http://{listed.name}/?to=/a", allowed_media_domains=[listed.name]) == b"picture"
    assert get(f"http://{listed.name}/?to=http://{other.name}/a", allowed_media_domains=["127.0.0.1"]) == b"picture"


@pytest.mark.parametrize(
    ("path", "named"), [("endless", "larger"), ("slow", "seconds"), ("loop", "redirects"), ("missing", "404")]
)
def test_limits(hosts, monkeypatch, path, named):
    monkeypatch.setattr(fetch, "SECONDS", 1 if path == "slow" else 60)
    assert named in get(f"http://{hosts[0].name}/{path}", allowed_media_domains=[hosts[0].name])


def test_only_files_within_the_folder_are_read(tmp_path):
    (folder := tmp_path / "media").mkdir()
    (folder / "a b").write_bytes(b"picture")
    (tmp_path / "media-private").write_bytes(b"secret")
    (folder / "link").symlink_to(tmp_path / "media-private")
    os.mkfifo(folder / "pipe")
    assert "--allowed-local-media-path" in get((folder / "a b").as_uri())
    assert get((folder / "a b").as_uri(), allowed_local_media_path=str(folder)) == b"picture"
    for name in ("/link", "/../media-private", "-private", "/%2e%2e/media-private"):
        assert "--allowed-local-media-path" in get(f"file://{folder}{name}", allowed_local_media_path=str(folder))
    assert "regular" in get(f"file://{folder}/pipe", allowed_local_media_path=str(folder))
    assert "No such file" in get(f"file://{folder}/absent", allowed_local_media_path=str(folder))
