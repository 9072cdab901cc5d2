"""The data folder and its database. Nothing is opened or made until a request needs it."""

from __future__ import annotations

import asyncio
import errno
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Concatenate, ParamSpec, TypeVar

from platformdirs.unix import Unix

from ferrule.core.errors import FerruleError, Refusal, first_line
from ferrule.core.settings import ServerSettings
from ferrule.server.owners import NOBODY, owner_for
from ferrule.server.storage.reserve import Reserve
from ferrule.server.storage.schema import FORMAT, MIGRATIONS, TABLES

if TYPE_CHECKING:
    import sqlite3

P = ParamSpec("P")
T = TypeVar("T")

DATABASE = "ferrule.sqlite3"
UPLOADS = "file-" + "[0-9a-f]" * 32  # their names in files/
_BUSY_SECONDS = 20  # for another replica's write
_READER_MILLISECONDS = 100
_LOG_PAGES = 128  # a longer write-ahead log would need a larger reserve
# What one transaction deletes, in bytes: usually, and on a full disk.
_PORTION, _SMALL_PORTION = 1 << 20, 32 << 10
_MOST_IN_MEMORY = 512 << 20
_LEAST_ROW_BYTES = 1024  # for the pages of its indexes

Steps = Iterator[None]  # long work, between whose steps other requests have their turn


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
        self._settings, self.kept_seconds = settings, settings.store_days * 86400
        self._thread = ThreadPoolExecutor(1, "ferrule-storage")
        self._holds_deleted = True  # in its log; a crash may have left it so
        # Something has to own what was stored without a key, and nothing tells whose it was.
        self.heir = owner_for(settings.api_key[0].encode()) if settings.api_key else NOBODY

    @cached_property
    def path(self) -> Path:
        if given := self._settings.data_dir or os.environ.get("FERRULE_DATA_DIR"):
            return Path(os.path.expanduser(given)).absolute()
        try:
            return Unix("ferrule").user_data_path / _file_name(self.model)  # on macOS too, where users have their data
        except RuntimeError:
            raise StorageError("The server has no home for its data folder; start it with --data-dir.") from None

    @property
    def has_database(self) -> bool:
        try:
            return self.is_on and (self.path / DATABASE).exists()
        except (OSError, StorageError):
            return False

    def owners(self, owner: str) -> tuple[str, str]:
        """Those whose rows this caller may use, for `owner IN (?, ?)`."""
        return owner, NOBODY if owner == self.heir else owner

    def upload_path(self, file_id: str) -> Path:
        return self.path / "files" / file_id

    def expiry(self, seconds: int | None = None) -> int:
        """For what is stored now. A caller may ask for less time than the server allows, but not for more."""
        return int(time.time() + min(seconds or self.kept_seconds, self.kept_seconds))

    async def run(self, work: Callable[Concatenate[DataFolder, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Does the work on the database's thread. The functions of this package are written for it."""
        if not self.is_on:
            raise Refusal(None, "This server keeps no files, batches or responses, since it runs with --no-store.")

        def explained() -> T:
            with self.explaining_failures():
                return work(self, *args, **kwargs)

        return await asyncio.get_running_loop().run_in_executor(self._thread, explained)

    async def run_steps(
        self, work: Callable[Concatenate[DataFolder, P], Steps], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        steps = work(self, *args, **kwargs)
        while await self.run(lambda _: next(steps, "done")) is None:
            pass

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
            self._require_whole()
            try:
                return _connect(self.path / DATABASE)
            except sqlite3.OperationalError:  # its side files need room too
                with self._reserve.released():
                    return _connect(self.path / DATABASE)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def require_room(self, row_bytes: int = 0, upload_bytes: int = 0) -> None:
        """For what is about to be stored: in the database, and beside it."""
        if self._used_bytes() + row_bytes + upload_bytes > self._settings.store_max_gb * 2**30:
            raise StorageError(
                f"The data folder is full, since --store-max-gb is {self._settings.store_max_gb:g}; "
                "delete files, responses or projects, or raise that."
            )
        self._reserve.cover(row_bytes)

    def freeing(self, work: Callable[[], T]) -> T:
        """Runs a small transaction that gives room back, also on a full disk."""
        import sqlite3

        try:
            return work()
        except sqlite3.OperationalError:
            return self._with_reserve(work)

    def delete_rows(
        self,
        table: str,
        query: str,
        values: Sequence[object],
        then: Callable[[list[sqlite3.Row]], None] = lambda rows: None,
    ) -> Steps:
        """A few at a time, also on a full disk. `query` selects their `rowid` and `size`; `then` shares the commit."""
        import sqlite3

        def delete_some(portion: int) -> bool:
            with self.transaction() as db:
                found, rows = db.execute(query, values), []
                while portion > 0 and (row := found.fetchone()):
                    rows.append(row)
                    portion -= max(row["size"], _LEAST_ROW_BYTES)
                found.close()
                db.executemany(f"DELETE FROM {table} WHERE rowid = ?", [[row["rowid"]] for row in rows])
                then(rows)
            self._holds_deleted |= bool(rows)
            return portion <= 0

        portion, has_more = _PORTION, True
        while has_more:
            try:
                has_more = delete_some(portion)
            except sqlite3.OperationalError:
                portion = _SMALL_PORTION
                has_more = self._with_reserve(partial(delete_some, portion))
            yield

    def erase_deleted(self) -> None:
        """Until a checkpoint, the write-ahead log holds what was deleted."""
        self._holds_deleted = True
        self.erase_if_due()

    def erase_if_due(self) -> None:
        """A reader in another process holds a checkpoint up, so the batch worker tries again."""
        if self._holds_deleted:
            self._holds_deleted = not self.freeing(self._checkpoint)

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

    @cached_property
    def _reserve(self) -> Reserve:
        return Reserve(self.path / "reserve")

    def _with_reserve(self, work: Callable[[], T]) -> T:
        import sqlite3

        with self._reserve.released():
            try:
                self._checkpoint()
                return work()
            finally:
                with suppress(sqlite3.OperationalError):
                    self._checkpoint()

    def _checkpoint(self) -> bool:
        """Whether the log is empty now."""
        self.db.execute(f"PRAGMA busy_timeout = {_READER_MILLISECONDS}")
        try:
            return not self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]
        finally:
            self.db.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def _require_whole(self) -> None:
        """A lost database must not pass for a new one, whose sweep would remove the uploads."""
        database, log = self.path / DATABASE, self.path / f"{DATABASE}-wal"
        if database.exists() and database.stat().st_size:
            return
        if any((self.path / "files").glob(UPLOADS)) or (log.exists() and log.stat().st_size):
            raise StorageError(
                f"The data folder {self.path} has lost {DATABASE}; restore it, move the folder away, or see --data-dir."
            )
        create_private(database).close()  # SQLite gives its side files the same mode

    def _used_bytes(self) -> int:
        pages = "(page_count - freelist_count) * page_size"
        uploads = "SELECT total(bytes) FROM files WHERE purpose = 'batch'"
        tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return int(self.db.execute(f"SELECT {pages} + ({uploads}) FROM {tables}").fetchone()[0])


class MemoryFolder(DataFolder):
    """Stands in under --no-store for what cannot work without one. It writes nothing, and ends with its server."""

    def __init__(self, settings: ServerSettings, model: str) -> None:
        super().__init__(replace(settings, store=True), model)

    @property
    def has_database(self) -> bool:
        return "db" in vars(self)

    @cached_property
    def db(self) -> sqlite3.Connection:
        (db := _connect(":memory:")).execute("PRAGMA temp_store = MEMORY")
        return db

    def require_room(self, row_bytes: int = 0, upload_bytes: int = 0) -> None:
        if self._used_bytes() + row_bytes > _MOST_IN_MEMORY:
            raise StorageError(f"With --no-store, projects may hold {_MOST_IN_MEMORY >> 20} MB in all; delete one.")

    @contextmanager
    def try_lock(self, share: int | str) -> Iterator[bool]:
        yield True


def create_private(path: Path) -> BinaryIO:
    return open(path, "wb", opener=partial(os.open, mode=0o600))


def _connect(path: Path | str) -> sqlite3.Connection:
    import sqlite3

    db = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _set_up(db)
    except BaseException:
        db.close()
        raise
    db.row_factory = sqlite3.Row
    return db


def _set_up(db: sqlite3.Connection) -> None:
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise StorageError(f"The data folder has format {found}, from a later release; upgrade, or see --data-dir.")
    if not found:
        db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
    if found < FORMAT:
        changes = "".join(MIGRATIONS[each] for each in range(found, FORMAT)) if found else TABLES
        db.executescript(f"BEGIN; {changes} PRAGMA user_version = {FORMAT}; COMMIT")
    db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
    db.executescript(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}; PRAGMA journal_size_limit = {_LOG_PAGES * 4096}")


def _file_name(model: str) -> str:
    """Readable, and different for each model."""
    words = "-".join(re.findall(r"\w+", model, re.ASCII))[-60:].lstrip("-") or "model"
    return f"{words}-{hashlib.sha256(os.fsencode(model)).hexdigest()[:8]}"
