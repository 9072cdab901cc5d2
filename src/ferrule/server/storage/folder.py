"""The data folder and its database. Nothing is opened or made until a request needs it."""

from __future__ import annotations

import asyncio
import errno
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Concatenate, ParamSpec, TypeVar

from ferrule.core.errors import FerruleError, Refusal, first_line
from ferrule.core.settings import ServerSettings
from ferrule.server.storage.schema import FORMAT, TABLES

if TYPE_CHECKING:
    import sqlite3

P = ParamSpec("P")
T = TypeVar("T")

DATABASE = "ferrule.sqlite3"
_BUSY_SECONDS = 20  # for another replica's write


class StorageError(FerruleError):
    """The data folder is full or cannot be used. The server's operator has to act."""

    status = 507

    @property
    def kind(self) -> str:
        return "InsufficientStorageError"


class DataFolder:
    """One thread does all the work on the database. Replicas share it through SQLite's own locks."""

    def __init__(self, settings: ServerSettings, model: str) -> None:
        self.is_on, self.model = settings.store, model
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "ferrule-storage")

    @cached_property
    def path(self) -> Path:
        if given := self._settings.data_dir or os.environ.get("FERRULE_DATA_DIR"):
            return Path(os.path.expanduser(given)).absolute()
        home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        if not os.path.isabs(home):
            raise StorageError("The server has no home for its data folder; start it with --data-dir.")
        return Path(home, "ferrule", _file_name(self.model))

    @property
    def has_database(self) -> bool:
        try:
            return self.is_on and (self.path / DATABASE).exists()
        except (OSError, StorageError):
            return False

    def upload_path(self, file_id: str) -> Path:
        return self.path / "files" / file_id

    def expiry(self, seconds: int | None = None) -> int:
        """For what is stored now. A caller may ask for less time than the server allows, but not for more."""
        longest = self._settings.store_days * 86400
        return int(time.time() + min(seconds or longest, longest))

    async def run(self, work: Callable[Concatenate[DataFolder, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does the work on the database's thread. The functions of this package are written for it."""
        if not self.is_on:
            raise Refusal(None, "This server keeps no files, batches or responses, since it runs with --no-store.")

        def explained() -> T:
            with self.explaining_failures():
                return work(self, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._thread, explained)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        import sqlite3

        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if is_full or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise StorageError("The server's disk is full; delete files, or free some space on it.") from None
            why = getattr(error, "strerror", None) or first_line(error)
            raise StorageError(f"The data folder {self.path} cannot be used ({why}); see --data-dir.") from None

    @cached_property
    def db(self) -> sqlite3.Connection:
        import sqlite3

        self.path.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("files", "locks"):
            (self.path / name).mkdir(0o700, exist_ok=True)
        with create_private(self.path / "locks" / "setup") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.path / DATABASE).exists():
                create_private(self.path / DATABASE).close()  # SQLite gives its side files the same mode
            db = sqlite3.connect(self.path / DATABASE, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                _set_up(db)
            except BaseException:
                db.close()
                raise
        db.row_factory = sqlite3.Row
        return db

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def make_room(self, size: int) -> None:
        """Within a transaction. The oldest responses give way, and come back if that is not enough."""
        while self._used_bytes() + size > self._settings.store_max_gb * 2**30:
            oldest = "SELECT rowid FROM responses ORDER BY rowid LIMIT 1"
            if not self.db.execute(f"DELETE FROM responses WHERE rowid = ({oldest})").rowcount:
                raise StorageError(
                    f"The data folder is full, since --store-max-gb is {self._settings.store_max_gb:g}; "
                    "delete files, or raise that."
                )

    def check_room(self, size: int) -> None:
        with self.transaction() as db:
            self.make_room(size)
            db.rollback()

    def erase_deleted(self) -> None:
        """Until a checkpoint, the write-ahead log holds what was deleted."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def try_lock(self, share: int | str) -> Iterator[bool]:
        """Whether this process now has that share of the work on the model's batches. Its death lets go at once."""
        with self.explaining_failures():
            lock = create_private(self.path / "locks" / f"{_file_name(self.model)}-{share}")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = True
            except BlockingIOError:
                is_ours = False
            yield is_ours

    def _used_bytes(self) -> int:
        pages = "(page_count - freelist_count) * page_size"
        uploads = "SELECT total(bytes) FROM files WHERE purpose = 'batch'"
        tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(self.db.execute(f"SELECT {pages} + ({uploads}) FROM {tables}").fetchone()[0])


def create_private(path: Path) -> BinaryIO:
    return open(path, "wb", opener=partial(os.open, mode=0o600))


def _set_up(db: sqlite3.Connection) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise StorageError(f"The data folder has format {found}, from a later release; upgrade, or see --data-dir.")
    if not found:
        db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
        db.executescript(f"BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT")
    db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
    db.execute(f"PRAGMA journal_size_limit = {8 << 20}")


def _file_name(model: str) -> str:
    """Readable, and different for each model."""
    words = "-".join(re.findall(r"\w+", model, re.ASCII))[-60:].lstrip("-") or "model"
    return f"{words}-{hashlib.sha256(os.fsencode(model)).hexdigest()[:8]}"
