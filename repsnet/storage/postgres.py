"""A PostgreSQL URL, with its password kept out of every message and every URL."""

import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from repsnet.errors import RepsNetError

NO_DRIVER = "PostgreSQL needs its driver. Install it with: pip install 'repsnet[postgres]'"


class PostgresUrl:
    def __init__(self, text: str, setting: str) -> None:
        """`setting` names where the text came from."""
        try:
            url = sqlalchemy.make_url(text)
        except (SQLAlchemyError, ValueError):
            url = None
        # After a second @, the rest of the password would be taken for the host's name.
        if not url or text.count("@") > 1 or not url.drivername.startswith("postgres"):
            raise RepsNetError(
                f"{setting} is not a PostgreSQL URL. Write "
                "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @ in the password."
            )
        self._password = str(url.password or url.query.get("password") or "")
        self.has_password = bool(self._password)
        query = {key: value for key, value in url.query.items() if key != "password"}
        self.url = sqlalchemy.URL.create(
            "postgresql+psycopg", url.username, None, url.host, url.port, url.database, query
        )
        self.name = f"PostgreSQL at {url.host or 'its socket'}{f':{url.port}' * bool(url.port)}"

    @property
    def connect_args(self) -> dict[str, str | int]:
        password = {"password": self._password} if self._password else {}
        return {"connect_timeout": 10, "tcp_user_timeout": 20_000, **password}

    def cause(self, error: BaseException) -> str:
        """The first line of the driver's message."""
        text = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        text = text.replace(self._password, "***") if self._password else text
        return " ".join(text.rpartition("failed: ")[2].split())[:200].rstrip(".")
