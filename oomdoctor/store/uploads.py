"""Uploaded files and the queue of those that await analysis.

The table is the queue, so nothing that was acknowledged depends on a broker or on a process staying alive.
A worker's claim lapses unless it is renewed, and only one result for an upload is ever committed.
"""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, or_, select, update

from oomdoctor.store import incidents
from oomdoctor.store.columns import now
from oomdoctor.store.database import Database, lock
from oomdoctor.store.tables import uploads

Status = Literal["pending", "done", "failed"]


@dataclass(frozen=True)
class Upload:
    id: str
    digest: str
    name: str
    size: int
    original: str | None
    """Its key among the originals. None once retention has dropped it."""
    project: str | None
    job: str | None
    received_at: datetime
    status: Status = "pending"
    error: str | None = None
    attempts: int = 0
    analyses: int = 0
    """How many results have been committed: one, unless it was reanalysed."""
    claimed_until: datetime | None = None


def add(database: Database, upload: Upload) -> bool:
    """False if the file is there already."""
    with database.writing() as connection:
        lock(connection, upload.id)
        if _get(connection, upload.id):
            return False
        connection.execute(insert(uploads), asdict(upload))
        return True


def get(database: Database, upload_id: str) -> Upload | None:
    with database.reading() as connection:
        return _get(connection, upload_id)


def newest(database: Database, status: Status, limit: int) -> list[Upload]:
    query = select(uploads).where(uploads.c.status == status).order_by(uploads.c.received_at.desc())
    with database.reading() as connection:
        return [Upload(*row) for row in connection.execute(query.limit(limit))]


def count_pending(database: Database) -> int:
    with database.reading() as connection:
        return connection.scalar(select(func.count()).where(uploads.c.status == "pending")) or 0


def has_work(database: Database) -> bool:
    with database.reading() as connection:
        return connection.scalar(select(uploads.c.id).where(*_unclaimed()).limit(1)) is not None


def claim(database: Database, lease: timedelta) -> Upload | None:
    """The oldest upload that nobody is working on."""
    if not has_work(database):
        return None
    oldest = select(uploads).where(*_unclaimed()).order_by(uploads.c.received_at).limit(1)
    with database.writing() as connection:
        row = connection.execute(oldest.with_for_update(skip_locked=True)).first()
        if row is None:
            return None
        _change(connection, row.id, claimed_until=now() + lease, attempts=row.attempts + 1)
        return _get(connection, row.id)


def renew(database: Database, upload: Upload, lease: timedelta) -> None:
    with database.writing() as connection:
        _change(connection, upload.id, claimed_until=now() + lease)


def excuse(database: Database, upload: Upload) -> None:
    """Do not hold this attempt against the file."""
    with database.writing() as connection:
        _change(connection, upload.id, attempts=upload.attempts - 1)


def finish(database: Database, upload: Upload, result: incidents.FileRows | str) -> bool:
    """Commit the incidents, or the reason why there are none. False if the upload was finished or deleted meanwhile."""
    with database.writing() as connection:
        lock(connection, upload.id)
        current = _get(connection, upload.id)
        if current is None or current.analyses != upload.analyses:
            return False
        if isinstance(result, str):
            _change(connection, upload.id, status="failed", error=result, analyses=upload.analyses + 1)
        else:
            _change(connection, upload.id, status="done", error=None, analyses=upload.analyses + 1)
            incidents.replace(connection, result, upload.received_at)
        return True


def remove(database: Database, file_id: str) -> Upload | None:
    """Delete a file's incidents, and its upload if it came as one."""
    with database.writing() as connection:
        incidents.remove(connection, file_id)
        upload = _get(connection, file_id)
        connection.execute(delete(uploads).where(uploads.c.id == file_id))
        return upload


def finished_ids(database: Database, *, before: datetime) -> list[str]:
    query = select(uploads.c.id).where(uploads.c.status != "pending", uploads.c.received_at < before)
    with database.reading() as connection:
        return list(connection.scalars(query.order_by(uploads.c.received_at)))


def originals_beyond(database: Database, budget: int) -> list[Upload]:
    """The finished uploads whose originals do not fit in the budget, once it is filled with the newest."""
    newer_bytes = func.sum(uploads.c.size).over(order_by=(uploads.c.received_at.desc(), uploads.c.id))
    kept = select(uploads, newer_bytes.label("total")).where(uploads.c.original.is_not(None)).subquery()
    with database.reading() as connection:
        rows = connection.execute(select(kept).where(kept.c.total > budget, kept.c.status != "pending"))
        return [Upload(*row[:-1]) for row in rows]


def forget_original(database: Database, upload: Upload) -> None:
    with database.writing() as connection:
        connection.execute(
            update(uploads)
            .where(uploads.c.id == upload.id, uploads.c.original == upload.original)
            .values(original=None)
        )


def _unclaimed() -> list[ColumnElement[bool]]:
    return [uploads.c.status == "pending", or_(uploads.c.claimed_until.is_(None), uploads.c.claimed_until < now())]


def _get(connection: Connection, upload_id: str) -> Upload | None:
    row = connection.execute(select(uploads).where(uploads.c.id == upload_id)).first()
    return Upload(*row) if row else None


def _change(connection: Connection, upload_id: str, **values: object) -> None:
    connection.execute(update(uploads).where(uploads.c.id == upload_id).values(values))
