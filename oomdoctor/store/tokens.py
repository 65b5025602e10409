"""Access tokens, and the browser sessions that are opened with them. Only hashes of their secrets are stored."""

import hashlib
import secrets
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import ColumnElement, delete, insert, select, update

from oomdoctor.store.columns import now
from oomdoctor.store.database import Database
from oomdoctor.store.tables import sessions, tokens

Role = Literal["upload", "read", "full"]

SESSION_LIFE = timedelta(days=14)
_PREFIX = "oomd_"  # Lets people and secret scanners recognise a token.


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


def create(database: Database, name: str, role: Role) -> str:
    """The secret, which cannot be had again."""
    secret = _PREFIX + secrets.token_urlsafe(32)
    row = {"id": secrets.token_hex(4), "name": name, "role": role, "secret_hash": _hash(secret), "created_at": now()}
    with database.writing() as connection:
        connection.execute(insert(tokens), row)
    return secret


def revoke(database: Database, token_id: str) -> bool:
    """False if there is no such token in use. Its sessions end with it."""
    with database.writing() as connection:
        statement = (
            update(tokens).where(tokens.c.id == token_id, tokens.c.revoked_at.is_(None)).values(revoked_at=now())
        )
        return connection.execute(statement).rowcount > 0


def every(database: Database) -> list[Token]:
    return _find(database)


def by_secret(database: Database, secret: str) -> Token | None:
    return _active(database, tokens.c.secret_hash == _hash(secret))


def open_session(database: Database, token: Token) -> str:
    secret = secrets.token_urlsafe(32)
    row = {"secret_hash": _hash(secret), "token_id": token.id, "expires_at": now() + SESSION_LIFE}
    with database.writing() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires_at < now()))
        connection.execute(insert(sessions), row)
    return secret


def by_session(database: Database, secret: str) -> Token | None:
    owner = select(sessions.c.token_id).where(sessions.c.secret_hash == _hash(secret), sessions.c.expires_at > now())
    return _active(database, tokens.c.id.in_(owner))


def close_session(database: Database, secret: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(sessions).where(sessions.c.secret_hash == _hash(secret)))


def _hash(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _active(database: Database, condition: ColumnElement[bool]) -> Token | None:
    return next(iter(_find(database, condition, tokens.c.revoked_at.is_(None))), None)


def _find(database: Database, *conditions: ColumnElement[bool]) -> list[Token]:
    query = select(*(tokens.c[field.name] for field in fields(Token))).where(*conditions).order_by(tokens.c.created_at)
    with database.reading() as connection:
        return [Token(*row) for row in connection.execute(query)]
