"""AWS credentials: a machine's or a pod's role is waited for, and missing keys are not.

boto asks the instance metadata service once, for a second, and then acts as if there were no role.
That service throttles, as when all of a node's workers start together.
"""

import os
import random
import time

import boto3
import botocore.session
import urllib3
from botocore.exceptions import CredentialRetrievalError, NoCredentialsError
from botocore.utils import IMDSFetcher, resolve_imds_endpoint_mode

from repsnet.errors import StorageUnavailableError
from repsnet.progress import warn
from repsnet.storage import retry

_REPLY_SECONDS = 5
_MAX_PAUSE = 4.0


def open_session() -> boto3.session.Session:
    """A session that has credentials."""
    region = os.environ.get("AWS_REGION") or None  # the name that other AWS tools read, unlike boto
    has_role, waited = False, 0.0
    while True:
        start, core = time.monotonic(), botocore.session.get_session()
        if has_role:
            core.set_config_variable("metadata_service_timeout", _REPLY_SECONDS)
        session = boto3.session.Session(botocore_session=core, region_name=region)
        try:
            if session.get_credentials():
                return session
            if not has_role and not _instance_may_have_role(core):
                raise NoCredentialsError
        except CredentialRetrievalError as error:
            if not is_role_unavailable(error):
                raise
        waited += time.monotonic() - start
        if waited >= (limit := retry.seconds(reached=True)):
            raise StorageUnavailableError(
                "the metadata service gives no AWS credentials for this machine's role (tried "
                f"for {waited:.0f} s). Check the role, or set AWS_PROFILE or keys."
            )
        if not has_role:
            warn(f"the metadata service gives no credentials; trying again for up to {limit:.0f} s")
        # Not the global generator, which belongs to a run's seed.
        pause = min(0.25 + waited, _MAX_PAUSE) * random.SystemRandom().uniform(0.5, 1)
        time.sleep(pause)
        has_role, waited = True, waited + pause


def is_role_unavailable(error: Exception) -> bool:
    """Whether an instance's or a pod's agent failed to give or renew credentials."""
    roles = ("iam-role", "container-role")
    return isinstance(error, CredentialRetrievalError) and error.kwargs.get("provider") in roles


def _instance_may_have_role(core: botocore.session.Session) -> bool:
    """Whether a metadata service is there, and is either busy or names a role."""
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        return False
    config = {
        "ec2_metadata_service_endpoint": core.get_config_variable("ec2_metadata_service_endpoint"),
        "ec2_metadata_service_endpoint_mode": resolve_imds_endpoint_mode(core),
    }
    latest = f"{IMDSFetcher(config=config).get_base_url().rstrip('/')}/latest"
    timeout = urllib3.Timeout(connect=1, read=_REPLY_SECONDS)
    try:
        with urllib3.PoolManager(retries=False, timeout=timeout) as http:
            lifetime = {"x-aws-ec2-metadata-token-ttl-seconds": "60"}
            reply = http.request("PUT", f"{latest}/api/token", headers=lifetime)
            if reply.status == 200:
                token = {"x-aws-ec2-metadata-token": reply.data.decode()}
                roles = f"{latest}/meta-data/iam/security-credentials/"
                reply = http.request("GET", roles, headers=token)
    except (urllib3.exceptions.HTTPError, ValueError):  # the latter: a page, and no token
        return False
    return reply.status in (200, 429, 500, 502, 503, 504)
