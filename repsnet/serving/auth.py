"""Who may ask. Replies quote training reports, so it is this machine or the holder of a key."""

import ipaddress
import os
import re
from secrets import compare_digest
from typing import TYPE_CHECKING

from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from starlette.datastructures import Headers

LOOPBACK = "127.0.0.1"
KEY_VARIABLE = "REPSNET_API_KEY"
WRONG_HOST = f"Host: without an API key, this server answers only as {LOOPBACK} or localhost."
CROSS_SITE = "A page of another site may not send requests to this server."
NO_KEY = "Send the API key in the header 'Authorization: Bearer KEY'."

_SHORTEST_KEY = 16
_OPEN_PATHS = ("/", "/healthz", "/readyz")  # the page asks for the key itself


def required_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()  # a secret made from a file ends in a newline
    if not re.fullmatch(f"[!-~]{{{_SHORTEST_KEY},}}", key):
        raise RepsNetError(
            f"serving to a network needs {KEY_VARIABLE} in each node's environment: at least "
            f"{_SHORTEST_KEY} ASCII characters and no space. `openssl rand -hex 24` makes one."
        )
    return key


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def needs_key(path: str) -> bool:
    return path not in _OPEN_PATHS and not path.startswith("/static/")


def refusal(method: str, path: str, headers: "Headers", key: str | None) -> tuple[int, str] | None:
    """The status and the reason, from the headers alone, so that no body has to be read."""
    if not key and not names_this_machine(headers):
        return 400, WRONG_HOST
    if method not in ("GET", "HEAD") and is_cross_site(headers):
        return 403, CROSS_SITE
    if key and needs_key(path) and not has_key(headers, key):
        return 401, NO_KEY
    return None


def names_this_machine(headers: "Headers") -> bool:
    """A web page that points its own name at 127.0.0.1 would otherwise be "this machine"."""
    return is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]"))


def has_key(headers: "Headers", key: str | None) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not key or scheme.lower() != "bearer":
        return False
    return compare_digest(given.strip().encode(), key.encode())


def is_cross_site(headers: "Headers") -> bool:
    """Browsers send Sec-Fetch-Site to HTTPS and loopback, Origin elsewhere; programs neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin, host = headers.get("origin"), headers.get("host", "")
    return origin is not None and origin.partition("://")[2].lower() != host.lower()
