"""The settings of a worklist. Ray's dashboard shows them, so they hold no secret."""

import os
import re
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict

from repsnet.errors import RepsNetError
from repsnet.serving.auth import KEY_VARIABLE, is_loopback

SECRET_VARIABLE = "REPSNET_OIDC_SECRET"
NO_SQLITE = (
    "--worklist: the nodes of a cluster cannot share a SQLite file. Give a PostgreSQL URL, such as "
    "postgresql://USER@HOST/DATABASE."
)

_MOST_DAYS = 36_500


class WorklistConfig(BaseModel):
    """Where a worklist is kept, where its studies come from and go, and who may sign."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    database: str  # a SQLite file or a PostgreSQL URL
    pacs: str | None = None  # a DICOMweb URL
    ris: str | None = None  # HOST:PORT of an MLLP listener
    organisation: str = ""  # the signers'
    retention_days: int | None = None
    pacs_days: int = 7  # at the first start, older studies of the PACS are not listed
    quiet_seconds: float = 20  # without a new image, after which a study is drafted
    provider: str | None = None  # an OpenID Connect issuer
    public_url: str | None = None  # of the server, as readers' browsers reach it
    client_id: str = "repsnet"
    roles_claim: str = "roles"  # a dot leads into a nested claim
    reader_role: str = "reader"
    admin_role: str = "administrator"
    session_hours: float = 10

    @property
    def is_sqlite(self) -> bool:
        return "://" not in self.database

    @property
    def is_https(self) -> bool:
        return (self.public_url or "").lower().startswith("https:")

    def checked(self, *, loopback: bool, keyed: bool) -> Self:
        """For a server of this kind, and with a path that a replica finds from any folder."""
        self._check_values()
        self._check_sign_in(loopback, keyed)
        path = Path(self.database).expanduser().absolute()
        return self.model_copy(update={"database": str(path)}) if self.is_sqlite else self

    def _check_values(self) -> None:
        from repsnet.clinical.delivery import ris_address
        from repsnet.pacs import checked_url

        if self.pacs is not None:
            checked_url(self.pacs)
        if self.ris is not None:
            ris_address(self.ris)
        if not (0 <= self.pacs_days <= _MOST_DAYS and 0 <= self.quiet_seconds <= 3600):
            raise RepsNetError(
                f"--pacs-days must be 0 to {_MOST_DAYS:,}, and --quiet-seconds 0 to 3,600."
            )
        _check_no_password("--worklist", self.database, "Set PGPASSWORD on each node instead.")
        if self.retention_days is not None and not 1 <= self.retention_days <= _MOST_DAYS:
            raise RepsNetError(f"--retention-days must be from 1 to {_MOST_DAYS:,}.")
        if not 0 < self.session_hours <= 24 * 7:
            raise RepsNetError("--session-hours must be over 0, and 168 at most.")

    def _check_sign_in(self, loopback: bool, keyed: bool) -> None:
        if self.provider is None:
            # A key or a public address means a proxy, whose every client would be the local user.
            if keyed or not loopback or self.public_url:
                raise RepsNetError(
                    "a worklist that other machines may reach needs --provider, so that readers "
                    "sign in. For one local user, run `repsnet serve` on loopback, without "
                    f"{KEY_VARIABLE} and --public-url."
                )
            return
        _check_https("--provider", self.provider)
        if self.public_url is not None:
            _check_https("--public-url", self.public_url)
        elif not loopback:
            raise RepsNetError(
                "--provider needs --public-url here: the https:// address at which readers reach "
                "this server."
            )


def client_secret() -> str:
    if secret := os.environ.get(SECRET_VARIABLE, "").strip():
        return secret
    raise RepsNetError(
        f"--provider needs {SECRET_VARIABLE} in each node's environment: the client secret that "
        "the provider gave for this server."
    )


def _check_no_password(option: str, url: str, remedy: str) -> None:
    if re.search(r"://[^/:]*:.*@|[?&]\w*password=", url, re.IGNORECASE | re.DOTALL):
        raise RepsNetError(f"{option} holds a password, which Ray's dashboard would show. {remedy}")


def _check_https(option: str, url: str) -> None:
    _check_no_password(option, url, "Leave it out.")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise RepsNetError(f"{option} is not a URL. Check its host.") from None
    schemes = ("https", "http") if is_loopback(parts.hostname or "") else ("https",)
    if parts.scheme not in schemes or not parts.hostname or parts.query or parts.fragment:
        raise RepsNetError(
            f"{option} must be an https:// address with no query, since sign-ins pass through "
            "it. Only loopback may be http://."
        )
