"""Tells what a browser sends for another site's page from what the playground and other programs send."""

from __future__ import annotations

import ipaddress
from urllib.parse import urlsplit

from starlette.requests import Request

from ferrule.core.errors import Refusal, brief
from ferrule.core.settings import ServerSettings
from ferrule.server.storage.folder import DataFolder

_EVERY_ADDRESS = ("", "0.0.0.0", "::")


class Forbidden(Refusal):
    status = 403


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def foreign_site(request: Request, settings: ServerSettings) -> str | None:
    """The site on whose behalf a browser asks a server on loopback, unless that site is the server or is allowed."""
    if not _is_private(request, settings):
        return None
    headers, host = request.headers, request.headers.get("host", "").lower()
    # A site can point its own name at 127.0.0.1, and the browser then takes the server for that site.
    is_own_host = _is_own(host, settings)
    if (origin := headers.get("origin")) is not None:
        is_own = is_own_host and _host_of(origin) == host
        return None if is_own or origin in settings.allowed_origins else origin
    if not is_own_host and _is_browser(request) and host not in map(_host_of, settings.allowed_origins):
        return f"{request.scope['scheme']}://{host}"
    follows_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link:
        return "another site"
    return None


def data_folder(request: Request) -> DataFolder:
    """For whatever reads stored data. A page can pass for a program, but it cannot choose its `Host`."""
    settings, host = request.app.state.server_settings, request.headers.get("host", "").lower()
    is_allowed = _is_own(host, settings) or host in map(_host_of, settings.allowed_origins)
    if not (is_allowed or settings.api_key) and _is_private(request, settings):
        advice = "name it in --allowed-origins, with http:// before it, or set --api-key"
        raise Forbidden(None, f"Stored data is not served under the host name {brief(host)}. To allow that, {advice}.")
    folder: DataFolder = request.app.state.data_folder
    return folder


def _is_private(request: Request, settings: ServerSettings) -> bool:
    address, _ = request.scope.get("server") or ("", 0)
    return settings.host not in _EVERY_ADDRESS and is_loopback(address) and "*" not in settings.allowed_origins


def _host_of(origin: str) -> str:
    return origin.partition("://")[2].lower()


def _is_own(host: str, settings: ServerSettings) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name in ("localhost", settings.host.lower()) or name.endswith(".localhost")


def _is_browser(request: Request) -> bool:
    """Over plain HTTP, a page's GET to its own site has neither `Origin` nor `Sec-Fetch-Site`."""
    headers = request.headers
    # Each alone says too little: PowerShell calls itself Mozilla, and Node names a language.
    looks_like_one = headers.get("user-agent", "").startswith("Mozilla/") and "accept-language" in headers
    return looks_like_one or "sec-fetch-site" in headers
