"""The S3 client: one for each process, with retries through an outage and errors with a remedy.

The library's and the server's own words can quote a signed header or an endpoint's password, so
no message here repeats them and no error here has them as its cause.
"""

import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from boto3.exceptions import Boto3Error, RetriesExceededError
from botocore import exceptions as boto
from botocore.config import Config
from urllib3.exceptions import HTTPError

from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.progress import warn
from repsnet.storage import retry
from repsnet.storage.s3_credentials import is_role_unavailable, open_session

T = TypeVar("T")

_TRANSIENT_CODES = {"SlowDown", "RequestTimeout", "IncompleteBody", "ConditionalRequestConflict"}
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_BROKEN_CONNECTION = (
    boto.ConnectionError,
    boto.ConnectionClosedError,
    boto.ReadTimeoutError,
    boto.ResponseStreamingError,
    boto.IncompleteReadError,
    boto.FlexibleChecksumError,
    RetriesExceededError,
    HTTPError,
)
_CONNECTIONS = 48  # 16 readers, and transfers that bring threads of their own
_READ_SECONDS = 30
_MAX_BACKOFF = 4.0
_QUIET_SECONDS = 5.0  # a shorter outage is not worth a warning
_WARNING_SECONDS = 60.0  # between two, however many threads are waiting


@dataclass
class _Connection:
    client: Any
    reached: bool = False
    warned: float = -math.inf  # when, by the monotonic clock

    @property
    def server(self) -> str:
        parts = urlsplit(self.client.meta.endpoint_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


_client_lock = threading.Lock()
os.register_at_fork(
    before=_client_lock.acquire,
    after_in_parent=_client_lock.release,
    after_in_child=_client_lock.release,
)


def _connection(uri: str) -> _Connection:
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    try:
        with _client_lock:
            return _open(os.getpid(), settings)
    except boto.BotoCoreError as error:
        raise _permanent_error(uri, "S3", error) from None
    except ValueError:
        raise RepsNetError(
            f"{uri}: AWS_ENDPOINT_URL is not a URL. Write it as https://host:port."
        ) from None


@lru_cache(maxsize=8)
def _open(pid: int, settings: tuple[tuple[str, str], ...]) -> _Connection:
    """A cached client. The arguments are only its key, so that a fork gets one of its own."""
    config = Config(
        connect_timeout=5,
        read_timeout=_READ_SECONDS,
        max_pool_connections=_CONNECTIONS,
        # One retry of boto's own saves a large transfer from starting again for one bad part.
        retries={"mode": "standard", "total_max_attempts": 2},
    )
    return _Connection(open_session().client("s3", config=config))


def _code(error: boto.ClientError) -> str:
    return re.sub(r"\W", "", str(error.response.get("Error", {}).get("Code", "")))[:60]


def _status(error: boto.ClientError) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def request(uri: str, operation: Callable[[Any], T], ignore: Container[str | int] = ()) -> T | None:
    """Call an idempotent `operation` with a client, and retry with backoff until the store answers.

    An error whose S3 code or HTTP status is in `ignore` gives None.
    """
    connection = _connection(uri)
    waited, backoff = 0.0, 0.25
    while True:
        start = time.monotonic()
        try:
            result = operation(connection.client)
        except (boto.BotoCoreError, boto.ClientError, Boto3Error, HTTPError) as error:
            wrapped = isinstance(error, Boto3Error) and error.__context__
            failure = wrapped if isinstance(wrapped, boto.ClientError) else error
        else:
            connection.reached = True
            return result
        if isinstance(failure, boto.ClientError) and (
            _code(failure) in ignore or _status(failure) in ignore
        ):
            connection.reached = True
            return None
        symptom = _transient_symptom(failure)
        if symptom is None:
            raise _permanent_error(uri, connection.server, failure)
        # A long transfer that broke was working for most of its time.
        waited += min(time.monotonic() - start, _READ_SECONDS)
        limit = retry.seconds(reached=connection.reached)
        if waited >= limit:
            remedy = (
                "Run the job again when the store is back"
                if connection.reached
                else "Check AWS_ENDPOINT_URL and the network"
            )
            raise StorageUnavailableError(
                f"{uri}: {connection.server} {symptom} (tried for {waited:.0f} s). {remedy}."
            )
        if waited >= _QUIET_SECONDS and time.monotonic() - connection.warned >= _WARNING_SECONDS:
            connection.warned = time.monotonic()
            warn(f"{connection.server} {symptom}; trying again for up to {limit:.0f} s")
        # Not the global generator, which belongs to a run's seed.
        delay = min(backoff * random.SystemRandom().uniform(0.5, 1), limit - waited)
        time.sleep(delay)
        waited, backoff = waited + delay, min(2 * backoff, _MAX_BACKOFF)


def _transient_symptom(error: Exception) -> str | None:
    """A description of an error that is worth retrying, or None for a permanent one."""
    if isinstance(error, boto.ClientError):
        if _is_full(error):
            return None
        status = _status(error)
        transient = _code(error) in _TRANSIENT_CODES or status in (408, 429, 500, 502, 503, 504)
        return f"answers {_code(error) or status}" if transient else None
    if is_role_unavailable(error):
        return "cannot be asked, as the role's credentials are not renewed"
    if isinstance(error, boto.SSLError) and _is_bad_tls(error):
        return None
    if isinstance(error, boto.ConnectionError | boto.ReadTimeoutError):
        return "does not answer"
    return "breaks off its replies" if isinstance(error, _BROKEN_CONNECTION) else None


def _is_full(error: boto.ClientError) -> bool:
    """Whether the store is out of space. MinIO may report that as an internal error."""
    reply = f"{_code(error)} {error.response.get('Error', {}).get('Message', '')}"
    return bool(
        re.search(r"^\w*(StorageFull|Quota|InsufficientStorage)|^507 |no space left", reply)
    )


def _is_bad_tls(error: Exception) -> bool:
    """Whether TLS is misconfigured, as against a handshake that was cut short."""
    signs = "CERTIFICATE|WRONG_VERSION|RECORD_LAYER|PEM lib|No such file"
    return re.search(signs, str(error), re.IGNORECASE) is not None


def _permanent_error(uri: str, server: str, error: Exception) -> RepsNetError:
    if isinstance(error, boto.ClientError) and _is_full(error):
        problem = f"no space is left on {server}. Free some, and run the job again"
    elif isinstance(error, boto.ClientError):
        problem = _explain_refusal(server, _code(error))
    elif isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        problem = (
            "no AWS credentials found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY"
        )
    elif isinstance(error, boto.SSLError):
        problem = (
            f"no trusted TLS connection to {server}. For a private certificate authority, set "
            "AWS_CA_BUNDLE to its PEM file; for a server without TLS, write http://"
        )
    elif isinstance(error, boto.ParamValidationError):
        problem = "this is not a valid bucket and key. Write s3://bucket/key"
    elif isinstance(error, boto.ProfileNotFound | boto.ConfigParseError):
        problem = f"{error}. Check your AWS settings"
    else:
        problem = (
            f"no request could be made ({type(error).__name__}). Check your AWS settings, and "
            "that no key ends in a line break"
        )
    return RepsNetError(f"{uri}: {problem}.")


def _explain_refusal(server: str, reason: str) -> str:
    if reason == "NoSuchBucket":
        return "no such bucket. Create it, or check its name"
    if reason in ("404", "NoSuchKey", "NotFound"):
        return "no such file. Check the path"
    if reason in _BAD_CREDENTIALS:
        return f"{server} rejects the credentials ({reason}). Check the keys or the profile"
    if reason in ("403", "AccessDenied"):
        return f"{server} denies access. Check the credentials and the bucket's policy"
    if reason in ("412", "PreconditionFailed"):
        return "the file changed while it was being read. Run the job again"
    if reason == "RequestTimeTooSkewed":
        return f"the clocks of this machine and {server} disagree. Set them"
    return f"{server} refuses the request ({reason}). Check the endpoint, region and bucket"
