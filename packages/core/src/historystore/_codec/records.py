"""The record: JSON in an envelope with a format version, a time, a stamp and a checksum.

docs/format.md specifies both envelopes: the binary one, and the text one that people can read.
"""

from __future__ import annotations

import re
import struct
from base64 import b64decode, b64encode
from functools import lru_cache
from zlib import crc32

import msgspec

from ..errors import DamagedError, UnreadableError
from ..keys import Key
from ..models import Stamp
from .compression import compress, decompress
from .keyring import Keyring, missing_key

FORMAT = 1
"""The format of everything that does not need a newer one."""
NEWEST_FORMAT = 2
UNSTAMPED = Stamp(FORMAT, None, 0, None)

_COMPRESSED, _ENCRYPTED, _BUNDLE = 1, 2, 4
_HEADER = struct.Struct("<BBqIH")  # format, flags, time, message count, length of the stamp
_HEADER_BYTES = _HEADER.size
_END_OF_TIME = 2**56
_NO_STAMP = UNSTAMPED, None
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of any bytes that end in their own CRC-32
_TEXT_CRC = b'{"crc":"%08x",'
_TEXT_START = len(_TEXT_CRC % 0)
_SEALED = b',\t"sealed":"'
_match_text = re.compile(
    rb'{"crc":"([0-9a-f]{8})","format":([1-9]\d{0,8})'
    rb'(?:,"time":(\d{1,17}),"count":(\d{1,10}),"stamp":([^\t]+),\t"(?:messages":\[|value":))?'
).match

Birthplace = tuple[int, int]
"""The version and the index at which a message was first written, which its id is made from."""

Opened = tuple[int, Stamp, int, bytes, bool, Birthplace | None]
"""A record's time, stamp, message count and body; whether that body is a bundle; and the
birthplace of its first message, if that has been moved."""


class Codec:
    """Seals and opens records. `role` is a slot's name, "metadata", or empty for messages."""

    def __init__(self, keyring: Keyring | None, readable: bool) -> None:
        self.keyring = keyring
        self.readable = readable

    def seal(
        self,
        key: Key,
        role: str,
        body: bytes,
        time: int,
        stamp: Stamp = UNSTAMPED,
        count: int = 0,
        bundle: bool = False,
        born: Birthplace | None = None,
        thorough: bool = False,
    ) -> bytes:
        stamped, version = _encode_stamp(stamp, born), NEWEST_FORMAT if born else FORMAT
        if self.readable and not self.keyring:
            content = b'"value":%b}' if role else b'"messages":[%b]}'
            header = b'"format":%d,"time":%d,"count":%d,"stamp":%b,\t'
            return _text(header % (version, time, count, stamped or b"null") + content % body)
        packed = compress(body, thorough=thorough)
        flags = (
            (_COMPRESSED if packed else 0)
            | (_ENCRYPTED if self.keyring else 0)
            | (_BUNDLE if bundle else 0)
        )
        header, body = (
            _HEADER.pack(version, flags, time, count, len(stamped)) + stamped,
            packed or body,
        )
        if self.keyring:
            body = self.keyring.encrypt(key, header + role.encode(), body)
        record = b"".join((header, body, crc32(body, crc32(header)).to_bytes(4, "little")))
        if self.readable:
            return _text(b'"format":%d%b%b"}' % (version, _SEALED, b64encode(record)))
        return record

    def open(self, key: Key, role: str, record: bytes) -> Opened:
        """Undo `seal`. A `DamagedError` gives only the reason: the caller names the record."""
        try:
            if record[:1] == b"{":
                return self._open_text(key, role, record)
            if crc32(record) != _CRC_RESIDUE:
                raise DamagedError("it fails its checksum")
            if record[0] > NEWEST_FORMAT:
                raise newer_format(key, record[0])
            _, flags, time, count, stamp_length = _HEADER.unpack_from(record)
            if not 0 <= time < _END_OF_TIME:
                raise ValueError("no such time")
            start = _HEADER_BYTES + stamp_length
            stamp, born = _decode_stamp(record[_HEADER_BYTES:start]) if stamp_length else _NO_STAMP
        except (ValueError, struct.error, msgspec.MsgspecError) as error:
            raise DamagedError("its envelope is malformed") from error
        body = record[start:-4]
        if flags & _ENCRYPTED:
            if not self.keyring:
                raise missing_key(key, "a key")
            body = self.keyring.decrypt(key, record[:start] + role.encode(), body)
        return (
            time,
            stamp,
            count,
            decompress(body) if flags & _COMPRESSED else body,
            flags & _BUNDLE > 0,
            born,
        )

    def _open_text(self, key: Key, role: str, record: bytes) -> Opened:
        found = _match_text(record)
        if found is None or int(found[1], 16) != crc32(memoryview(record)[_TEXT_START:]):
            raise DamagedError("it fails its checksum")
        _, version, digits, count, stamped = found.groups()
        if int(version) > NEWEST_FORMAT:
            raise newer_format(key, int(version))
        if stamped:
            if (time := int(digits)) >= _END_OF_TIME:
                raise ValueError("no such time")
            body = record[found.end() : -1 if role else -2]
            stamp, born = _decode_stamp(stamped)
            return time, stamp, int(count), body, False, born
        if not record.startswith(_SEALED, found.end()):
            raise ValueError("neither plain nor sealed")
        return self.open(key, role, b64decode(record[found.end() + len(_SEALED) : -2]))


def newer_format(key: Key, found: int) -> UnreadableError:
    return UnreadableError(
        f"Conversation {key} is in format {found}, and this release reads up to format "
        f"{NEWEST_FORMAT}. Upgrade historystore."
    )


def _text(fields: bytes) -> bytes:
    return _TEXT_CRC % crc32(fields) + fields


class _StoredStamp(msgspec.Struct, array_like=True):
    schema: str | None
    version: int
    sdk: str | None
    born: Birthplace | None = None


@lru_cache(256)
def _encode_stamp(stamp: Stamp, born: Birthplace | None) -> bytes:
    fields = stamp.schema, stamp.version, stamp.sdk
    if born:
        return msgspec.json.encode((*fields, born))
    return b"" if stamp.schema is None else msgspec.json.encode(fields)


@lru_cache(256)
def _decode_stamp(text: bytes) -> tuple[Stamp, Birthplace | None]:
    if (stored := msgspec.json.decode(text, type=_StoredStamp | None)) is None:
        return _NO_STAMP
    return Stamp(FORMAT, stored.schema, stored.version, stored.sdk), stored.born
