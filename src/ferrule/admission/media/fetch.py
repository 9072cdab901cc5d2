"""Gets a medium's bytes from a data URL, or from a host or folder that the operator has allowed."""

from __future__ import annotations

import asyncio
import base64
import os
import re
import stat
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ferrule.core.errors import StartupError, brief, first_line
from ferrule.core.settings import Settings

MOST_BYTES = 24 << 20
SECONDS = 10.0
_MOST_REDIRECTS = 5
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]{64,}")  # as SGLang's clients send it


class BadMedium(ValueError):
    """Its text follows the item's name in a refusal."""


class Fetcher:
    def __init__(self, settings: Settings) -> None:
        self._hosts = {host.lower() for host in settings.allowed_media_domains}
        given = settings.allowed_local_media_path
        self._folder = Path(given).expanduser().resolve() if given else None
        if self._folder and not self._folder.is_dir():
            raise StartupError(f"--allowed-local-media-path {given} is not a folder; give one.")

    async def fetch(self, url: str) -> bytes:
        if not url[:8].lower().startswith(("http://", "https://")):
            return await asyncio.to_thread(self._read, url)
        import httpx

        try:
            async with asyncio.timeout(SECONDS):
                return await self._download(url)
        except TimeoutError:
            raise BadMedium(f"took more than {SECONDS:g} seconds to fetch") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise BadMedium(f"could not be fetched: {first_line(error)}") from None

    async def _download(self, url: str) -> bytes:
        import httpx

        target = self._allowed(url)
        client = await asyncio.to_thread(httpx.AsyncClient, headers={"accept-encoding": "identity"}, timeout=None)
        async with client:
            for _ in range(_MOST_REDIRECTS + 1):
                async with client.stream("GET", target) as response:
                    if response.next_request:
                        target = self._allowed(str(response.next_request.url))
                        continue
                    if response.status_code != 200:
                        raise BadMedium(f"could not be fetched: the host answered {response.status_code}")
                    content = bytearray()
                    async for piece in response.aiter_raw():
                        content += piece
                        _check_size(len(content))
                    return bytes(content)
        raise BadMedium(f"is behind more than {_MOST_REDIRECTS} redirects")

    def _allowed(self, url: str) -> str:
        import httpx  # the parser that will connect, so that no other reading of the URL can differ from it

        parts = httpx.URL(url)
        if self._hosts.isdisjoint({parts.host, f"{parts.host}:{parts.port}"}):
            raise BadMedium(f"is on a host that --allowed-media-domains does not list: {brief(parts.host)}")
        if not 0 < (parts.port or 1) < 1 << 16:
            raise BadMedium("has no valid port")
        return url

    def _read(self, url: str) -> bytes:
        if url[:5].lower() == "data:":
            head, _, content = url.partition(",")
            if not head.lower().endswith(";base64"):
                raise BadMedium("is a data URL without ;base64")
            return _decode(content)
        if url[:5].lower() == "file:":
            return self._read_file(unquote(urlsplit(url).path))
        if _BARE_BASE64.fullmatch(url):
            return _decode(url)
        if url.startswith("/"):
            return self._read_file(url)
        raise BadMedium(f"should be a data, http, https or file URL, but is {brief(url, 40)}")

    def _read_file(self, name: str) -> bytes:
        try:
            if self._folder is None or not (path := Path(name).resolve()).is_relative_to(self._folder):
                raise BadMedium("is a local file that --allowed-local-media-path does not hold")
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise BadMedium("is not a regular file")
                content = file.read(MOST_BYTES + 1)
        except (OSError, RuntimeError) as error:
            raise BadMedium(f"cannot be read: {getattr(error, 'strerror', 'its links form a loop')}") from None
        _check_size(len(content))
        return content


def _decode(text: str) -> bytes:
    _check_size(len(text) * 3 // 4)
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadMedium("is not valid base64") from None


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise BadMedium(f"is larger than the limit of {MOST_BYTES} bytes")
