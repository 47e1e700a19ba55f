"""boto3's client, and what its failures mean."""

import time
from functools import cache
from typing import Any

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config

from aurora.base.errors import AuroraError

CONNECTIONS = 16
#: How long each look-up of an instance role waits for the metadata service.
ROLE_SECONDS = (1, 2, 4)

_BAD_CREDENTIALS = {
    *("AccessDenied", "AllAccessDisabled", "ExpiredToken", "InvalidAccessKeyId", "InvalidToken"),
    *("SignatureDoesNotMatch", "401", "403"),
}


@cache
def client() -> Any:
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        retries={"total_max_attempts": 2, "mode": "standard"},
        max_pool_connections=2 * CONNECTIONS,
        # Some compatible servers refuse boto3's default checksums, or store them as part of the
        # data. Uploads carry Content-MD5 instead, which all of them check.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return _session_with_credentials().client("s3", config=config)


def _session_with_credentials() -> boto3.Session:
    """botocore looks for an instance role once, and a client that found none never looks again.

    Its own setting for more attempts does not cover the request for a token timing out.
    """
    for seconds in ROLE_SECONDS:
        session = botocore.session.Session()
        chosen = session.get_config_variable("metadata_service_timeout")
        session.set_config_variable("metadata_service_timeout", max(chosen, seconds))
        if session.get_credentials():
            return boto3.Session(botocore_session=session)
        time.sleep(seconds / 10)  # for a service that refused at once, because it is busy
    raise exceptions.NoCredentialsError


def is_busy(error: BaseException) -> bool:
    """Whether the server itself said that it cannot answer just now."""
    if not isinstance(error, exceptions.ClientError):
        return False
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    if status == 501:  # "Not implemented" stays so.
        return False
    return status >= 500 or status in (408, 429) or _code(error) in ("RequestTimeout", "SlowDown")


def is_outage(error: BaseException) -> bool:
    broken = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        exceptions.CredentialRetrievalError,
    )
    return is_busy(error) or (isinstance(error, broken) and not _tls_advice(error))


def explanation(place: str, error: Exception) -> Exception:
    if not isinstance(error, exceptions.ClientError):
        if isinstance(error, exceptions.NoCredentialsError):
            fix = "set the AWS credentials, or give this machine a role"
        else:
            fix = _tls_advice(error) or "check AWS_ENDPOINT_URL and the AWS credentials"
        return AuroraError(f"{place} cannot be used ({error}); {fix}")
    code = _code(error)
    if code == "NoSuchKey":
        return FileNotFoundError(place)
    if code == "NoSuchBucket":
        fix = "create the bucket"
    elif code in _BAD_CREDENTIALS:
        fix = "check the AWS credentials"
    elif is_busy(error):
        fix = "it is overloaded or out of order, so run again later"
    else:
        fix = f"it says: {' '.join(str(error.response['Error'].get('Message')).split())[:200]}"
    return AuroraError(f"{place} answered {code}; {fix}")


def _code(error: exceptions.ClientError) -> str:
    return error.response["Error"].get("Code", "")


def _tls_advice(error: BaseException) -> str | None:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "for a private authority, set AWS_CA_BUNDLE to its certificate"
    if "WRONG_VERSION_NUMBER" in str(error) or "record layer failure" in str(error):
        return "it does not speak TLS, so write http:// in AWS_ENDPOINT_URL"
    return None
