"""The objects under one prefix of one bucket. Names here are relative to that prefix."""

from __future__ import annotations

import inspect
import re
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from hashlib import md5
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from historystore import InvalidInputError
from historystore.driverkit import after_fork

from . import failures

_MAX_PREFIX_BYTES = 800  # the store's own names take the rest of S3's 1,024
_MAX_SEGMENT_BYTES = 255
_DELETIONS_PER_REQUEST = 1000
# Always S3's largest page. SeaweedFS counts emptied folders against it, and then reports the end.
_NAMES_PER_PAGE = 1000
_NEEDS_RESTORE = ("GLACIER", "DEEP_ARCHIVE")
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # how their names end, and those of their access points
_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")


class Source(NamedTuple):
    """Gives the client on first use, and again in a forked child."""

    connect: Callable[[], Any]
    owned: bool
    timeout: float | None
    """Seconds that the client waits for a reply."""


class Listed(NamedTuple):
    name: str
    size: int
    modified: datetime


def borrow(client: Any) -> Source:
    put = getattr(client, "put_object", None)
    if put is None or inspect.iscoroutinefunction(getattr(client, "close", None)):
        raise InvalidInputError('The client must come from boto3.client("s3").')
    return Source(lambda: client, owned=False, timeout=client.meta.config.read_timeout)


def object_options(
    storage_class: str | None = None,
    server_side_encryption: str | None = None,
    kms_key_id: str | None = None,
) -> dict[str, str]:
    """The arguments that go with every `PutObject`."""
    encryption = server_side_encryption or (kms_key_id and "aws:kms")
    if storage_class and storage_class.upper() in _NEEDS_RESTORE:
        raise InvalidInputError(
            f"Objects in {storage_class} cannot be read until they are restored. Use GLACIER_IR."
        )
    if encryption and (encryption not in _ENCRYPTIONS or (kms_key_id and encryption == "AES256")):
        raise InvalidInputError(
            f"server_side_encryption must be one of {', '.join(_ENCRYPTIONS)}, "
            "and a kms_key_id does not go with the first."
        )
    options = {
        "StorageClass": storage_class and storage_class.upper(),
        "ServerSideEncryption": encryption,
        "SSEKMSKeyId": kms_key_id,
    }
    return {name: value for name, value in options.items() if value}


def _folder(prefix: str) -> str:
    if not (prefix := prefix.strip("/")):
        return ""
    if not prefix.isprintable() or len(prefix.encode()) > _MAX_PREFIX_BYTES:
        raise InvalidInputError(
            f"The prefix must be printable, and {_MAX_PREFIX_BYTES} bytes at most."
        )
    for segment in prefix.split("/"):
        if segment in ("", ".", "..") or len(segment.encode()) > _MAX_SEGMENT_BYTES:
            raise InvalidInputError(
                f"Each part of the prefix must have 1 to {_MAX_SEGMENT_BYTES} bytes, "
                'and not be "." or "..".'
            )
    return prefix + "/"


class Bucket:
    def __init__(self, source: Source, name: str, prefix: str, options: dict[str, str]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,255}|arn:\S+", name, re.ASCII):
            raise InvalidInputError("The bucket's name is not valid. It holds no slash or prefix.")
        if name.endswith(_DIRECTORY_BUCKETS) or ":s3express:" in name:
            raise InvalidInputError(
                "A directory bucket lists its objects in no order, so a listing or an erase could "
                "miss conversations. Use a general purpose bucket."
            )
        self._source, self.name, self.prefix, self.options = source, name, _folder(prefix), options
        self.timeout = source.timeout
        self._client: Any = None
        self._lock, self._forked = threading.Lock(), False
        self.versioned = False
        """Whether a reply has shown that the bucket keeps old versions, or once did."""
        self.numbering = False
        """Whether the latest write got a version id: versioning is on, and not suspended."""
        self.locked = False
        """Whether Object Lock forbids removing the versions that the store writes."""
        after_fork(self._disown)

    def _disown(self) -> None:
        self._client, self._lock, self._forked = None, threading.Lock(), True

    @property
    def client(self) -> Any:
        with self._lock:
            if self._client is None:
                self._client = self._source.connect()
                if self._forked:
                    # This only empties its pool, of sockets that the parent goes on using.
                    self._client.close()
            return self._client

    def close(self) -> None:
        if self._source.owned and self._client:
            self._client.close()

    def get(self, name: str, **conditions: str) -> tuple[bytes, str] | None:
        """An object's bytes and ETag, or None if there is no such object."""
        try:
            reply = self.client.get_object(Bucket=self.name, Key=self.prefix + name, **conditions)
        except ClientError as error:
            if failures.code(error) == "NoSuchKey":
                return None
            raise
        return reply["Body"].read(), reply["ETag"]

    def put(self, name: str, body: bytes, *, brief: bool = False, **conditions: str) -> str:
        """Store an object and return its ETag. A `brief` one is spared a class's minimum term."""
        options = {k: v for k, v in self.options.items() if not (brief and k == "StorageClass")}
        client = self.client
        # Object Lock needs a checksum. Every endpoint takes this kind, but some refuse two at once.
        if client.meta.config.request_checksum_calculation == "when_required":
            options["ContentMD5"] = b64encode(md5(body, usedforsecurity=False).digest()).decode()
        reply = client.put_object(
            Bucket=self.name, Key=self.prefix + name, Body=body, **options, **conditions
        )
        self._note_versioning(reply)
        return str(reply["ETag"])

    def delete(self, name: str, **conditions: str) -> None:
        reply = self.client.delete_object(Bucket=self.name, Key=self.prefix + name, **conditions)
        self._note_versioning(reply)

    def _note_versioning(self, reply: dict[str, Any]) -> None:
        self.numbering = reply.get("VersionId", "null") != "null"
        if self.numbering or reply.get("DeleteMarker"):
            self.versioned = True

    def delete_all(self, objects: Sequence[dict[str, str]]) -> None:
        """Delete objects, each given by its full "Key" and perhaps a "VersionId"."""
        for first in range(0, len(objects), _DELETIONS_PER_REQUEST):
            batch = {"Objects": objects[first : first + _DELETIONS_PER_REQUEST], "Quiet": True}
            reply = self.client.delete_objects(Bucket=self.name, Delete=batch)
            for failure in reply.get("Errors", ()):  # these come with a status of 200
                if failure.get("Code") not in ("NoSuchKey", "NoSuchVersion"):
                    raise ClientError({"Error": failure}, "DeleteObjects")

    def walk(self, folder: str, after: str = "") -> Iterator[Listed]:
        """The objects of a folder in order, a page at a time as they are asked for."""
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name,
            Prefix=self.prefix + folder,
            PaginationConfig={"PageSize": _NAMES_PER_PAGE},
            **({"StartAfter": self.prefix + after} if after else {}),
        )
        for page in pages:
            for each in page.get("Contents", ()):
                name = each["Key"].removeprefix(self.prefix)
                yield Listed(name, each["Size"], each["LastModified"])
