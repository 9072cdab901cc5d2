"""The Hugging Face hub. Its client is slow to import, so only what needs the network imports this module."""

from __future__ import annotations

import gc
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import huggingface_hub
from huggingface_hub import errors

from ferrule.core.errors import FerruleError, StartupError, first_line

_RANGE_BYTES = 1 << 20


def listing(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """The revision's commit, and its files."""
    with _in_one_line(repo):
        info = huggingface_hub.model_info(repo, revision=revision)
    return str(info.sha), [file.rfilename for file in info.siblings or ()]


def revision_of(repo: str, revision: str | None, filename: str) -> str | None:
    """The commit that this file is served from, as Transformers finds it: a mirror's index may name an older one."""
    with (
        _in_one_line(repo),
        suppress(errors.RemoteEntryNotFoundError),
    ):  # who reads the file will say that it is missing
        return Path(huggingface_hub.hf_hub_download(repo, filename, revision=revision)).parent.name
    return revision


def download(repo: str, revision: str | None, patterns: Sequence[str]) -> Path:
    with _in_one_line(repo):
        folder = Path(huggingface_hub.snapshot_download(repo, revision=revision, allow_patterns=list(patterns)))
    gc.collect()  # the hub leaves its progress bars open, and they would draw themselves again at exit
    return folder


@contextmanager
def open_remote(repo: str, commit: str, filename: str) -> Iterator[BinaryIO]:
    """Fetches only the ranges that are read."""
    with _in_one_line(repo):
        file = huggingface_hub.HfFileSystem().open(f"{repo}/{filename}", revision=commit, block_size=_RANGE_BYTES)
        with io.BufferedReader(file) as stream:
            yield stream


@contextmanager
def _in_one_line(repo: str) -> Iterator[None]:
    try:
        yield
    except FerruleError:
        raise
    except Exception as error:  # the hub client lets its HTTP library's errors through
        if isinstance(error, errors.GatedRepoError):
            raise StartupError(f"{repo} is gated; accept its terms on huggingface.co and set HF_TOKEN.") from error
        if isinstance(error, errors.RevisionNotFoundError):
            raise StartupError(f"{repo} has no such revision; give --revision a commit, tag or branch.") from error
        raise StartupError(
            f"{repo} is not a folder, and it could not be downloaded ({first_line(error)}); "
            "check the name, the network and HF_TOKEN, or give a folder."
        ) from error
