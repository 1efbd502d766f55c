"""Who is signed in. It is kept in the database, so signing out holds for every replica."""

import secrets
from datetime import datetime

from sqlalchemy import delete, insert, select

from repsnet.clinical.audit import AuditTrail
from repsnet.clinical.database import Database
from repsnet.clinical.schemas import User
from repsnet.clinical.tables import keys, sessions


class Sessions:
    def __init__(self, database: Database, audit: AuditTrail) -> None:
        self._database, self._audit = database, audit

    def start(self, user: User, expires: datetime) -> str:
        """A new session's token. Only its hash is kept."""
        token = secrets.token_urlsafe(32)
        row = {"digest": self._database.digest(token), "account": user.model_dump_json()}
        with self._database.writing() as connection:
            connection.execute(delete(sessions).where(sessions.c.expires <= self._database.now()))
            connection.execute(insert(sessions).values(**row, expires=expires))
            self._audit.record(connection, user, "signed in")
        return token

    def user(self, token: str) -> User | None:
        query = select(sessions.c.account).where(
            sessions.c.digest == self._database.digest(token),
            sessions.c.expires > self._database.now(),
        )
        with self._database.reading() as connection:
            account = connection.scalar(query)
        return User.model_validate_json(account) if account else None

    def end(self, token: str) -> None:
        ended = delete(sessions).where(sessions.c.digest == self._database.digest(token))
        with self._database.writing() as connection:
            if account := connection.scalar(ended.returning(sessions.c.account)):
                self._audit.record(connection, User.model_validate_json(account), "signed out")

    def secret(self) -> str:
        """A random key that all replicas share, to sign cookies with."""
        with self._database.reading() as connection:
            return str(connection.scalar(select(keys.c.value).where(keys.c.name == "cookies")))
