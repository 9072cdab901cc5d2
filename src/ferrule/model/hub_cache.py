"""What the hub's client has left on disk. Importing the client to ask it would be a fifth of a warm start."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

_LISTING_VERSION = 1


def snapshot(repo: str, revision: str | None) -> Path | None:
    """The cache's folder for this revision, which may hold only some of its files."""
    with suppress(OSError):  # the hub will say what is wrong with the name
        reference = _storage(repo) / "refs" / (revision or "main")
        commit = reference.read_text().strip() if reference.is_file() else revision
        if commit and snapshot_folder(repo, commit).is_dir():
            return snapshot_folder(repo, commit)
    return None


def snapshot_folder(repo: str, commit: str) -> Path:
    return _storage(repo) / "snapshots" / commit


def listing(repo: str, commit: str) -> list[str] | None:
    """Every file of the commit, if the hub has ever been asked for them."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        tree = json.loads((_storage(repo) / "trees" / f"{commit}.json").read_bytes())
        if tree["format_version"] == _LISTING_VERSION:
            return list(tree["files"])
    return None


def is_known_absent(repo: str, commit: str, filename: str) -> bool:
    if (filenames := listing(repo, commit)) is not None:
        return filename not in filenames
    return (_storage(repo) / ".no_exist" / commit / filename).is_file()


def _storage(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / "--".join(["models", *repo.split("/")])
