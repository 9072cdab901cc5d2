"""Tells what a browser sends for another site's page from what the playground and other programs send."""

from __future__ import annotations

import ipaddress
from urllib.parse import urlsplit

from starlette.requests import Request

from ferrule.core.errors import Refusal, brief
from ferrule.core.settings import ServerSettings
from ferrule.server.batching import asking
from ferrule.server.owners import owner_of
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


def comes_over_loopback(request: Request) -> bool:
    return request.client is not None and is_loopback(request.client.host)


def foreign_site(request: Request, settings: ServerSettings) -> str | None:
    """The site on whose behalf a browser asks a server on loopback, unless that site is the server or is allowed."""
    return _asking_site(request, settings) if _is_private(request, settings) else None


def _asking_site(request: Request, settings: ServerSettings) -> str | None:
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


def stored_data(request: Request) -> tuple[DataFolder, str]:
    """The data folder and the caller's name as an owner in it."""
    state = request.app.state
    if state.data_folder.is_on:
        require_right_to_data(request)
    return state.data_folder, owner_of(request)


def require_right_to_data(request: Request) -> None:
    """Without keys, all callers are one owner, so a stranger would see what others have stored."""
    settings = request.app.state.server_settings
    if not (settings.api_key or request.scope.get(asking.SCOPE_KEY)):
        _require_local_program(request, settings)


def _require_local_program(request: Request, settings: ServerSettings) -> None:
    if not comes_over_loopback(request):
        raise Forbidden(None, "Without --api-key, only programs on the server's own machine may store or read data.")
    if "*" in settings.allowed_origins:
        return
    # A page can pass for a program, but it cannot choose its `Host`.
    host = request.headers.get("host", "").lower()
    if not (_is_own(host, settings) or host in map(_host_of, settings.allowed_origins)):
        advice = "name it in --allowed-origins, with http:// before it, or set --api-key"
        raise Forbidden(None, f"Stored data is not served under the host name {brief(host)}. To allow that, {advice}.")
    if (site := _asking_site(request, settings)) is not None:
        advice = "name its origin in --allowed-origins, or set --api-key"
        raise Forbidden(None, f"Stored data is not served to a page of {brief(site)}. To allow that, {advice}.")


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
