"""Calls an S3 server through botocore, with the right region and credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError
from botocore.session import Session
from urllib3.exceptions import HTTPError

from wallet._sealed_store.wire import StorageError

# As in s3.eu-west-1.amazonaws.com. Some hosts have a dash there, or "fips" or "dualstack" too.
_REGION = re.compile(r"(?:^|\.)s3(?:[.-](?:fips|dualstack))*[.-]([a-z]{2,4}(?:-[a-z]+)+-[0-9]+)\.")
# Stands for the region of whichever bucket is asked for, so botocore must be free to leave it.
_ANY_REGION = "https://s3.amazonaws.com"
_EXPIRED = ("ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "TokenRefreshRequired")
_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 5},
    connect_timeout=10,
    s3={"addressing_style": "path"},
    ignore_configured_endpoint_urls=True,
    # Objects carry their own check, and many servers refuse Amazon's newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class Refusal(StorageError):
    """The server's own error. `repeated` says that the request was sent more than once."""

    def __init__(self, host: str, response: dict[str, Any]) -> None:
        error = response.get("Error", {})
        self.code: str = error.get("Code") or "nothing that S3 would"
        self.repeated = bool(response.get("ResponseMetadata", {}).get("RetryAttempts"))
        super().__init__(f"{host} says {self.code}: {error.get('Message') or 'no cause':.200}")


class Client:
    """The bucket `bucket` of the server at `endpoint`, which is http[s]://HOST[:PORT]."""

    def __init__(self, endpoint: str, bucket: str) -> None:
        self.host = urlsplit(endpoint).netloc
        self._endpoint, self._bucket = endpoint, bucket
        with self.explained():
            self._client = self._connect()

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        try:
            return self._call(operation, arguments)
        except Refusal as refusal:
            if refusal.code not in _EXPIRED:
                raise
        # botocore renews what has a known end, but reads a file of credentials only once.
        with self.explained():
            self._client = self._connect()
        return self._call(operation, arguments)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise Refusal(self.host, error.response) from error
        except NoCredentialsError as error:
            raise StorageError(
                "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the environment, or a "
                "profile in AWS's own files"
            ) from error
        except ResponseParserError as error:
            raise StorageError(f"{self.host} does not answer as an S3 server") from error
        # The last two are botocore's for a field that it cannot read, and a renewal that fails.
        except (BotoCoreError, HTTPError, ValueError, RuntimeError) as error:
            raise StorageError(f"cannot use {self.host}: {error}") from error

    def _call(self, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        with self.explained():
            return dict(getattr(self._client, operation)(Bucket=self._bucket, **arguments))

    def _connect(self) -> Any:
        named = _REGION.search(self.host.lower())
        return session(os.environ.get("AWS_EC2_METADATA_DISABLED")).create_client(
            "s3",
            region_name=named[1] if named else os.environ.get("AWS_REGION") or None,
            endpoint_url=None if self._endpoint == _ANY_REGION else self._endpoint,
            config=_CONFIG,
        )


def session(metadata_disabled: str | None) -> Any:
    """It looks for credentials where AWS's tools do, but at the metadata address only if told to.

    Off EC2, anyone on the local network can answer at that address.
    """
    made = Session()
    made.register_component("data_loader", _loader())
    if (metadata_disabled or "").lower() != "false":
        made.get_component("credential_provider").remove("iam-role")
    return made


@cache
def _loader() -> Any:
    """It keeps S3's description, which takes most of the time that making a client does."""
    return Session().get_component("data_loader")
