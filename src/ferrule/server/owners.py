"""Whose a request is. Each API key has its own stored data, aborts and caches."""

from __future__ import annotations

import hashlib

from starlette.requests import Request

SCOPE_KEY = "ferrule.owner"  # the guard sets it, and no header can
NOBODY = ""  # the one owner on a server without keys


def owner_for(key: bytes) -> str:
    """It is stored, so it must stay the same in every release."""
    return hashlib.sha256(b"ferrule owner\0" + key).hexdigest()[:32]


def owner_of(request: Request) -> str:
    owner: str = request.scope[SCOPE_KEY]
    return owner
