"""Connections and transactions: the one way in to the store."""

import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

import platformdirs
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from oomdoctor.errors import InputError
from oomdoctor.store import schema

FILE_NAME = "oomdoctor.sqlite"
BUSY_SECONDS = 30  # Every rank of a job may want to write at the same moment.
CONNECT_SECONDS = 10


class StoreError(InputError):
    """The store cannot be reached, read or written just now."""

    def __init__(self, message: str, *, is_full: bool = False) -> None:
        super().__init__(message)
        self.is_full = is_full


def data_folder() -> Path:
    return platformdirs.user_data_path("oomdoctor", appauthor=False)


class Database:
    """An SQLite or PostgreSQL database at this release's schema. Threads may share it."""

    def __init__(self, url: str | None = None) -> None:
        parsed = _parse(url or str(data_folder() / FILE_NAME))
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.name = str(parsed.database) if self.is_sqlite else parsed.set(query={}).render_as_string()
        self._engine = _sqlite_engine(parsed) if self.is_sqlite else _postgresql_engine(parsed)
        # SQLite makes waiting writers poll, which starves some. Within a process they can queue instead.
        self._turn: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self.reading() as connection:
            if schema.is_current(connection):
                return
        with self.writing() as connection:
            lock(connection, "schema")
            schema.make_current(connection)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DataError, IntegrityError):
            raise  # Bugs, which waiting would not mend.
        except PoolTimeoutError as error:
            raise StoreError(f"the store at {self.name} is too busy") from error
        except DBAPIError as error:
            reason = str(error.orig).strip().partition("\n")[0]
            is_full = "disk is full" in reason or getattr(error.orig, "sqlstate", None) == "53100"
            raise StoreError(f"cannot use the store at {self.name}: {reason}", is_full=is_full) from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction, which is on disk when the block ends. Keep it short: in SQLite it shuts out all others."""
        with self._turn, self.reading() as connection:
            if self.is_sqlite:
                # A transaction that reads first and then writes would fail at once instead of waiting its turn.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def close(self) -> None:
        self._engine.dispose()


def open_database(url: str | None = None) -> AbstractContextManager[Database]:
    return closing(Database(url))


def open_existing(url: str | None = None) -> AbstractContextManager[Database]:
    """For readers, to whom a mistyped path should not look like an empty store."""
    if url and (parsed := _parse(url)).get_backend_name() == "sqlite" and not Path(parsed.database or "").exists():
        raise InputError(f"there is no store at {parsed.database}")
    return open_database(url)


def lock(connection: Connection, name: str) -> None:
    """Until the transaction ends, keep out others that lock the same name. SQLite has one writer anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"oomdoctor {name}".encode()))))


def _parse(url: str) -> URL:
    if "://" not in url:
        return URL.create("sqlite", database=str(Path(url).expanduser()))
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise InputError("the store's URL is malformed: write sqlite:///FILE or postgresql://USER@HOST/NAME") from None
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() not in ("sqlite", "postgresql"):
        raise InputError(f"the store can be SQLite or PostgreSQL, not {parsed.get_backend_name()}")
    return parsed


def _sqlite_engine(url: URL) -> Engine:
    folder = Path(url.database or "").parent
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot make the store's folder {folder}: {error.strerror}") from error
    engine = create_engine(url, connect_args={"timeout": BUSY_SECONDS, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        # The rollback journal stays: WAL needs shared memory, which hosts that share a folder over NFS do not have.
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _postgresql_engine(url: URL) -> Engine:
    try:
        return create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": CONNECT_SECONDS})
    except ImportError as error:
        raise InputError(f"PostgreSQL needs oomdoctor's 'fleet' extra ({error})") from error
